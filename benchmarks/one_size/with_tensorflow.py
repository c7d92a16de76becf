"""Training one entry with the product's own `fit`, and scoring it at every size."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
import pandas as pd

from app.inference.trained import traced
from app.models import ImageClassifier, Task
from app.training import fit, new_model
from app.training.building import dtype_policy
from app.training.devices import choose_execution, find_hardware
from app.training.variables import copy_values
from benchmarks.one_size import rivals
from benchmarks.one_size.data import Split, load
from benchmarks.one_size.entries import Entry
from benchmarks.one_size.scoring import fitted, predictions, scored
from pipelines.records.prepared import PreparedData
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from scaleproof.notes import notes_shown


def measure(entry: Entry, folder: Path, split: Split) -> Iterator[pd.DataFrame]:
    """A table for each seed."""
    recipe, data = entry.recipe(), load(folder, entry.benchmark, split, entry.sampled)
    size = recipe.input_size(data.images.shape[1:3], entry.changes.get("image_size"))
    images, labels = data.images[: entry.most_images], data.labels[: entry.most_images]
    with tempfile.TemporaryDirectory() as scratch, notes_shown():
        # The data must bring all three splits, or they would be drawn from the training images.
        # These two are placeholders, since the model is the last epoch's.
        arrays = {"x_train": images, "y_train": labels}
        for name in ("val", "test"):
            unused = np.random.default_rng(len(name)).integers(256, size=(10, *images.shape[1:]))
            arrays |= {f"x_{name}": unused.astype(np.uint8), f"y_{name}": np.arange(10)}
        np.savez(file := Path(scratch, "data.npz"), **arrays)
        settings = DataSettings(data=str(file), near_duplicates=False)
        prepared = PreparedData(open_source(settings), settings, (*size, images.shape[3]))
        for seed in entry.seeds:
            model, loss = _trained(entry, prepared, seed)
            facts = {"seed": seed, "train_loss": round(loss, 4), "device": find_hardware().name}
            held_out = fitted(data.held_out, model, size[0])
            yield scored(traced(model, predictions), held_out, entry, **facts)


def _trained(entry: Entry, data: PreparedData, seed: int) -> tuple[ImageClassifier, float]:
    """The model in float32, and its last epoch's loss."""
    recipe = entry.recipe()
    if not entry.rival:
        model = new_model(recipe, data, seed)
        return model, fit(model, recipe, data, seed=seed)[-1]["loss"]

    task = Task(
        data.shape, len(data.class_names), *data.statistics, shift=recipe.augmentation.shift
    )
    model = rivals.build(entry.rival, recipe.network, task)
    keras.utils.set_random_seed(seed)
    with dtype_policy(choose_execution(find_hardware(), recipe.hints, "auto").policy):
        working = rivals.build(entry.rival, recipe.network, task)
    # At any other precision, `fit` would build a working copy of the recipe's own network.
    history = fit(working, recipe, data, seed=seed, precision="float32")
    copy_values(working.variables, model.variables)
    return model, history[-1]["loss"]
