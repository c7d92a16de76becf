"""Training one entry with the JAX trainer, and scoring it at every size."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import jax
import keras
import numpy as np
import pandas as pd

from app.models import Task, build_model
from benchmarks.one_size.data import Split, load
from benchmarks.one_size.entries import RACED, Entry
from benchmarks.one_size.scoring import fitted, predictions, scored
from benchmarks.one_size.trainer import State, Trainer, first_state, scope
from benchmarks.one_size.views import viewed


def measure(entry: Entry, folder: Path, split: Split) -> Iterator[pd.DataFrame]:
    """A table for each seed."""
    recipe, data, began = entry.recipe(), load(folder, entry.benchmark, split), time.time()
    side, _ = recipe.input_size(data.images.shape[1:3], entry.changes.get("image_size"))
    images, labels = (
        viewed(data.images[: entry.most_images], side),
        data.labels[: entry.most_images],
    )
    task = task_for(images, labels, recipe.augmentation.shift)
    device = jax.devices()[0]
    policy = "float32" if device.platform == "cpu" else "mixed_bfloat16"

    def build(seed: int, policy: str) -> keras.Model:
        keras.utils.set_random_seed(seed)
        keras.config.set_dtype_policy(policy)
        with jax.default_device(jax.devices("cpu")[0]):
            return build_model(recipe.network, task)

    def report(epoch: int, loss: float) -> None:
        losses.append(loss)
        print(
            f"{time.time() - began:.1f} s {entry.name}: epoch {epoch + 1}, {loss:.4f}", flush=True
        )

    trainer = Trainer(build(0, policy), recipe.schedule, recipe.augmentation)
    model, losses = build(0, "float32"), []
    predict = _predictor(model, split == "validation" and entry.benchmark in RACED)
    held_out = fitted(data.held_out, model, side)
    on_device = jax.device_put((images, labels))
    for seed in entry.seeds:
        state = trainer.fit(first_state(build(seed, policy)), *on_device, seed, report)
        facts = {"seed": seed, "train_loss": round(losses[-1], 4), "device": device.device_kind}
        yield scored(partial(predict, state), held_out, entry, **facts)


def task_for(images: np.ndarray, labels: np.ndarray, shift: float) -> Task:
    counts = np.stack(
        [np.bincount(each.ravel(), minlength=256) for each in np.moveaxis(images, 3, 0)]
    )
    spread = np.sqrt([np.cov(np.arange(256), fweights=each, ddof=0) for each in counts])
    mean = images.mean(0).astype(np.float32)
    return Task(
        images.shape[1:], int(labels.max()) + 1, mean, spread.astype(np.float32), shift=shift
    )


def _predictor(model: keras.Model, every_column: bool) -> Callable[..., dict[str, jax.Array]]:
    def predict(state: State, images: jax.Array) -> dict[str, jax.Array]:
        with scope(model, state.weights, state.others):
            return predictions(model, images, every_column)

    return jax.jit(predict)
