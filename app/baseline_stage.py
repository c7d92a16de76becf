"""The stage of a run that fits its baselines, on the training and validation images."""

from collections.abc import Iterable
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd

from app.evaluation.baselines.inputs import Inputs, read
from app.evaluation.baselines.models import Baselines
from app.evaluation.baselines.stored import save
from app.inference.trained import traced
from app.models import ImageClassifier
from app.recipes.networks import stores_features
from app.runs import Run
from app.training.loop import EpochTrainer
from app.training.second_looks import BATCH
from app.training.stored_features import StoredFeatures
from app.training.trainer import Trainer
from pipelines.records.prepared import PreparedData
from pipelines.sources.source import SPLITS, Split
from pipelines.splits.folds import MOST_IMAGES, balanced_sample, folds_of

_MOST_CROSS_VALIDATED = 1000
"""Images. With more, the validation split is large enough to tune on."""


def baseline_stage(
    model: ImageClassifier, trainer: EpochTrainer | None, data: PreparedData, run: Run
) -> None:
    """`model` reads the whole image. Without a `trainer`, only its backbone is of use."""
    if not data.source.is_photos or (data.source.has_boxes and not trainer):
        return None
    if (classes := len(data.class_names)) < 2:
        return None
    train, validation, test = data.shuffled_train, data.rows("validation"), data.rows("test")
    splits = [rows for rows in (train, validation) if len(rows)]
    masks = [balanced_sample(rows, MOST_IMAGES) for rows in splits]
    sample = pd.concat(splits)[np.concatenate(masks)]
    labels = sample["label"].to_numpy()
    stored = trainer.inputs if isinstance(trainer, Trainer) else None
    if isinstance(stored, StoredFeatures) and stores_features(run.manifest().recipe.network):
        inputs = Inputs.joined(chain(*map(partial(_stored, stored), SPLITS, masks)))
        tested = _stored(stored, "test", np.ones(len(test), bool))
    else:
        encode = traced(model.reader)
        inputs, tested = Inputs.joined(read(data, sample, encode)), read(data, test, encode)

    held_out = [np.arange(len(labels)) >= masks[0].sum()]
    if data.cross_validates or len(labels) <= _MOST_CROSS_VALIDATED:
        folds = data.folds if data.cross_validates else folds_of(sample)
        held_out = [folds == fold for fold in np.unique(folds)]
    baselines = Baselines.tuned(inputs, labels, held_out, classes)
    # The sample is balanced, so it cannot say which class is the largest.
    baselines = baselines._replace(largest_class=np.array([data.train.class_counts]))
    if len(test):
        answers = np.concatenate([*map(baselines.answers, tested)])
        return save(run, baselines, test, answers)
    answers = np.zeros((len(train), len(baselines)), int)
    for fold in held_out:
        others = [each[~fold] for each in held_out]
        tuned = Baselines.tuned(inputs.only(~fold), labels[~fold], others, classes)
        # Holding a fold out makes its classes the rarest, which would put this one below chance.
        tuned = tuned._replace(largest_class=baselines.largest_class)
        answers[fold] = tuned.answers(inputs.only(fold))
    return save(run, baselines, train, answers)


def _stored(features: StoredFeatures, split: Split, chosen: np.ndarray) -> Iterable[Inputs]:
    for batch in features.rows(split).at(np.flatnonzero(chosen), BATCH):
        yield Inputs.of(batch["thumbnail"].transpose(0, 2, 3, 1), batch["image"])
