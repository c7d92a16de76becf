"""Training one entry with each of its seeds, and scoring it at every size."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import jax
import keras
import numpy as np
import pandas as pd

from app.layers.looks.windows import around
from app.layers.papers.pooled_columns import PooledClassifier
from app.models import Task, build_model
from benchmarks.one_size import rivals
from benchmarks.one_size.data import Scaled, Split, load
from benchmarks.one_size.entries import RACED, Entry
from benchmarks.one_size.trainer import State, Trainer, first_state, scope
from benchmarks.one_size.views import viewed
from pipelines.atomic import write_text

_BATCH = 500


def record(entry: Entry, folder: Path, split: Split, out: Path) -> None:
    """Write a CSV file for each of the entry's seeds that lacks one."""
    stem = re.sub(r"[^\w.]+", "-", entry.name)
    files = {seed: out / f"{stem}-{seed}.csv" for seed in entry.seeds}
    if seeds := tuple(seed for seed, file in files.items() if not file.exists()):
        tables = measure(replace(entry, seeds=seeds), folder, split)
        for seed, table in zip(seeds, tables, strict=True):
            write_text(files[seed], table.to_csv(index=False))


def measure(entry: Entry, folder: Path, split: Split) -> Iterator[pd.DataFrame]:
    """For each seed, a row for each protocol, size and way of pooling the trained columns."""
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
            if entry.rival:
                return rivals.build(entry.rival, recipe.network, task)
            return build_model(recipe.network, task)

    def report(epoch: int, loss: float) -> None:
        losses.append(loss)
        print(
            f"{time.time() - began:.1f} s {entry.name}: epoch {epoch + 1}, {loss:.4f}", flush=True
        )

    trainer = Trainer(build(0, policy), recipe.schedule, recipe.augmentation)
    model, losses = build(0, "float32"), []
    predict = _predictor(model, split == "validation" and entry.benchmark in RACED)
    held_out = data.held_out
    if not isinstance(model, PooledClassifier):  # which alone reads the original pixels
        held_out = [each._replace(images=viewed(each.images, side)) for each in held_out]
    on_device = jax.device_put((images, labels))
    for seed in entry.seeds:
        state = trainer.fit(first_state(build(seed, policy)), *on_device, seed, report)
        rows = pd.DataFrame(row for each in held_out for row in _scored(predict, state, each))
        facts = {"benchmark": entry.benchmark, "design": entry.design, "flags": entry.flags}
        facts |= {"seed": seed, "train_loss": round(losses[-1], 4), "device": device.device_kind}
        yield rows.assign(**facts)[[*facts, *rows]]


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
    """By the way of pooling, the predicted classes. `model` is the model's own answer."""

    def predict(weights: list, others: list, images: jax.Array) -> dict[str, jax.Array]:
        with scope(model, weights, others):
            seen = model.look(images)
            logits = {"model": seen["logits"]}
            if isinstance(model, PooledClassifier):
                logits |= _other_poolings(model, images, seen, every_column)
        return {name: each.argmax(1) for name, each in logits.items()}

    return jax.jit(predict)


def _other_poolings(
    model: PooledClassifier, images: jax.Array, seen: dict[str, jax.Array], every_column: bool
) -> dict[str, jax.Array]:
    """The same weights without the gate and, for the race, with more or fewer columns read."""
    centres = (seen["boxes"][:, :1, :2] + seen["boxes"][:, :1, 2:]) / 2
    boxes = around(centres, np.float32(model.locator.scales if every_column else [1])[:, None])
    windows = model.closer_look(seen["first_look"], seen["frames"], images, boxes)
    each = model.head(model.reader(windows))["logits"].reshape(*boxes.shape[:2], -1)
    logits = {"middle-column": each[:, each.shape[1] // 2]}
    if every_column:
        gate = seen["gate_logits"]
        ranks = (-gate).argsort(1).argsort(1)
        logits |= {"max": each.max(1), "mean": each.mean(1)}
        for count in (1, 5, each.shape[1]):
            weights = jax.nn.softmax(gate, where=ranks < count)
            logits[f"read-{count}"] = (each * weights[..., None]).sum(1)
    return logits


def _scored(predict: Callable[..., dict], state: State, scaled: Scaled) -> Iterator[dict]:
    count = len(scaled.labels)
    parts = [
        predict(state.weights, state.others, scaled.images[at : at + _BATCH])
        for at in range(0, count, _BATCH)
    ]
    parts = jax.device_get(parts)
    for pooling in parts[0]:
        right = np.concatenate([part[pooling] for part in parts]) == scaled.labels
        keys = {"pooling": pooling, "protocol": scaled.protocol, "scale": scaled.scale}
        yield keys | {"images": count, "right": right.sum()}
