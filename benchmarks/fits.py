"""What each `--fit` costs on photos, on a frozen backbone and without the test split.

python -m benchmarks.fits --data flowers/
"""

from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
import pandas as pd

from app.console import command, parse, print_table
from app.recipes import preset
from pipelines.settings import DataSettings
from scaleproof.shapes import Fit
from scaleproof.tensorflow_setup import load_tensorflow


@dataclass(frozen=True)
class Flags:
    data: str
    backbone: str = "hf://timm/resnet18.a1_in1k"
    image_size: int = 160


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.fits")
    load_tensorflow()
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_predict
    from sklearn.preprocessing import scale

    from app.inference.trained import traced
    from app.training import new_model
    from app.workflow import prepare_data
    from pipelines.records.batches import ordered_batches

    recipe, right, features = preset("plain", flags.backbone), {}, None
    recipe = replace(recipe, network=replace(recipe.network, pooling="mean"))
    for fit in get_args(Fit):
        data = prepare_data(recipe, DataSettings(flags.data, flags.image_size, fit))
        features = features or traced(new_model(recipe, data).reader)
        batches = [*ordered_batches(data.train, 20), *ordered_batches(data.validation, 20)]
        x = scale(np.concatenate([features(batch["image"]) for batch in batches]))
        y = np.concatenate([batch["label"] for batch in batches])
        folds = (StratifiedKFold(5, shuffle=True, random_state=seed) for seed in range(5))
        answers = [cross_val_predict(LogisticRegression(C=0.01), x, y, cv=cv) for cv in folds]
        right[fit] = np.equal(answers, y).mean(0)
    gains = 100 * pd.DataFrame(right).sub(right["crop"], axis=0)
    table = {"accuracy": 100 * pd.DataFrame(right).mean(), "points over crop": gains.mean()}
    table["95% margin"] = 1.96 * gains.sem()
    title = f"Five times five-fold cross-validation on {len(gains)} photos"
    print_table(pd.DataFrame(table).round(1).reset_index(names="fit"), title)


if __name__ == "__main__":
    main()
