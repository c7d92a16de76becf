"""Screen readings of what the SFCNN paper leaves open, on CIFAR-10's validation images.

    python -m benchmarks.sfcnn_readings --data cifar10.npz --gradient max --relu --softmaxes 2

A reading trains for four epochs at the published first rate and four at the second, and adds its
row to a CSV file.
"""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from app.console import command, parse
from app.recipes import PRESETS
from pipelines.settings import DataSettings
from scaleproof.tensorflow_setup import load_tensorflow

if TYPE_CHECKING:
    import keras

EPOCHS = 8


@dataclass(frozen=True)
class Reading:
    gradient: Literal["max", "signed_max", "exact"] = "signed_max"
    relu: bool = False
    """After the SFC layer."""
    softmaxes: Literal[1, 2] = 1
    """PyTorch's cross-entropy applies one, so a network that ends in its own has two."""
    black: Literal[-1, 0] = -1
    """The value of a black pixel. White is 1."""
    biases: Literal["zero", "random"] = "zero"
    warmup: Literal["constant", "rising"] = "constant"


@dataclass(frozen=True)
class Flags:
    reading: Reading
    data: str = "tfds:cifar10"
    seed: int = 0
    table: Path = Path("docs/results/sfcnn-readings.csv")


def network(reading: Reading, shape: tuple[int, int, int], classes: int) -> "keras.Model":
    import keras

    from app.layers import StackedFiltersConv
    from app.models import lenet5

    settings = PRESETS["lenet5-paper"].network
    weights = lenet5.init_options(settings)
    pixels = keras.Input(shape)
    x = keras.layers.Rescaling((1 - reading.black) / 255, reading.black)(pixels)
    activation = "relu" if reading.relu else None
    x = StackedFiltersConv(gradient=reading.gradient, activation=activation, **weights)(x)
    squash = "softmax" if reading.softmaxes == 2 else None
    logits = keras.layers.Dense(classes, squash, name="logits", **weights)
    model = keras.Model(pixels, keras.layers.Softmax()(logits(lenet5.trunk(x, settings))))
    if reading.biases == "random":
        for kernel, bias in zip(model.weights[::2], model.weights[1::2], strict=True):
            limit = np.prod(kernel.shape[:-1]) ** -0.5
            bias.assign(keras.random.uniform(bias.shape, -limit, limit))
    return model


@command
def main(argv: list[str] | None = None) -> None:
    flags = parse(Flags, argv, prog="python -m benchmarks.sfcnn_readings")
    load_tensorflow()
    import keras

    from app.training import DivergedError, fit
    from app.workflow import prepare_data

    recipe = PRESETS["sfcnn-paper"]
    warmup = 0.5 if flags.reading.warmup == "rising" else 0
    schedule = replace(recipe.schedule, epochs=EPOCHS, rate_drops=(0.5,), warmup=warmup)
    recipe = replace(recipe, schedule=schedule)
    data = prepare_data(recipe, DataSettings(flags.data))
    keras.utils.set_random_seed(flags.seed)
    model = network(flags.reading, data.shape, len(data.class_names))
    row = asdict(flags.reading) | {"seed": flags.seed}
    try:
        history = fit(model, recipe, data, seed=flags.seed)
    except DivergedError:
        history = [dict.fromkeys(("loss", "val_accuracy"), np.nan)] * EPOCHS
    row["val_accuracy_at_drop"] = history[EPOCHS // 2 - 1]["val_accuracy"]
    row |= {name: history[-1][name] for name in ("val_accuracy", "loss")}
    pd.DataFrame([row]).round(4).to_csv(
        flags.table, mode="a", header=not flags.table.exists(), index=False
    )


if __name__ == "__main__":
    main()
