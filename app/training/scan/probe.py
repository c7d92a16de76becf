"""How well the first look alone reads the photos, by a linear model on the backbone's features."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from app.training.calibration import temperature
from app.training.scan.photos import judged_on
from app.training.scan.pooling import Scored
from app.training.second_looks import BATCH
from app.training.stored_features import StoredFeatures
from pipelines.examples import Batch
from pipelines.records.prepared import PreparedData

_FOLDS, _MOST_IMAGES = 4, 2048


class Probe(NamedTuple):
    recall: float
    """The mean over the classes, cross-validated on the training photos."""
    validation: Scored


def probe(features: StoredFeatures, data: PreparedData) -> Probe:
    x, labels = _pooled(features.unaugmented(_MOST_IMAGES))
    classes = len(data.class_names)
    prior = np.log(np.bincount(labels, minlength=classes) + 0.5)

    def logits(chosen: np.ndarray, tested: np.ndarray) -> np.ndarray:
        """Less the log prior, as if the classes were equally common."""
        found = np.full((len(tested), classes), -20.0)
        if len(np.unique(labels[chosen])) > 1:
            linear = LogisticRegression(C=0.01, class_weight="balanced", tol=1e-2)
            model = make_pipeline(StandardScaler(), linear).fit(x[chosen], labels[chosen])
            found[:, linear.classes_] = np.log(model.predict_proba(tested) + 1e-9)
        return found

    folds = pd.factorize(data.shuffled_train["family"][: len(x)])[0] % _FOLDS
    held_out = np.zeros((len(x), classes))
    for fold in np.unique(folds):
        held_out[folds == fold] = logits(folds != fold, x[folds == fold])
    tested, truth = _pooled(features.rows("validation").at(judged_on(data), BATCH))
    validation = (logits(folds >= 0, tested) + prior) / temperature(held_out + prior, labels)
    return Probe(balanced_accuracy_score(labels, held_out.argmax(1)), Scored(validation, truth))


def _pooled(batches: Iterable[Batch]) -> tuple[np.ndarray, np.ndarray]:
    """The mean token beside the first, which is a transformer's class token, and the labels."""
    parts = [
        (np.hstack([tokens.mean(1), tokens[:, 0]]), batch["label"])
        for batch in batches
        for tokens in [np.asarray(batch["image"], "float32")]
    ]
    features, labels = map(np.concatenate, zip(*parts, strict=True))
    return features, labels
