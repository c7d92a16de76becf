"""Each entry trains a model, or changes the default's, and answers for the test photos."""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from app import workflow
from app.inference.trained import from_model
from app.layers.scan.windows import ScanWindows
from app.models import ImageClassifier
from app.models.loading import load_trained
from app.recipes import preset
from app.recipes.presets import PHOTOS
from app.recipes.scan import SMALL_BACKBONE, ScanSettings
from app.runs import ExportSettings, Plan, Run
from app.training import new_model
from app.training.building import working_copy
from app.training.devices import choose_execution, find_hardware
from app.training.scan.readers import Readers
from benchmarks.scan_race.tiles import Tiles
from pipelines.settings import DataSettings

LARGE_INPUT = 1024
"""At this size, MobileNetV3 has about as many multiplications as the scan of a `signs` frame."""


@dataclass
class Track:
    """`folder` holds `labels/{train,test}/CLASS/`, and perhaps YOLO's `boxes/labels/test/`."""

    folder: Path
    runs: Path
    seed: int

    def run(self, entry: str) -> Run:
        return Run(self.runs / f"{self.folder.name}-{entry}-{self.seed}")

    def trained(self, entry: str, *flags: str) -> ImageClassifier:
        if not (run := self.run(entry)).is_finished():
            where = ["--data", str(self.folder / "labels"), "--out", str(run.folder), "--resume"]
            flags += ("--seed", str(self.seed), "--protocol", "unscaled", "--no-export")
            subprocess.run([sys.executable, "-m", "app.train", *where, *flags], check=True)
        return load_trained(run.model_path)

    @cached_property
    def data(self) -> workflow.PreparedData:
        return workflow.prepare_data(PHOTOS, DataSettings(str(self.folder / "labels")))

    def readers(self, locator: object, reader: str = "convnet") -> Readers:
        """They are told which class has no object, as the default found it."""
        names, absent = self.data.class_names, self.run("default").manifest().class_without_object
        margins = np.array([name != absent for name in names], float)
        execution = choose_execution(find_hardware(), PHOTOS.hints)
        return Readers(
            locator, margins, self.data, ScanSettings(True, reader), execution, self.seed
        )

    def on_backbone(self, locator: object, count: int) -> ImageClassifier:
        readers, model = self.readers(locator), new_model(PHOTOS, self.data)
        working = working_copy(model, PHOTOS, self.data, 0, readers.execution.policy)
        return readers.on_backbone(
            model.reader, working.reader, model.head.pooling.grid, count
        ).model

    def tiles(self, stride: int, side: float) -> Tiles:
        return Tiles(self.data.source.native_size, stride, side, len(self.data.class_names))

    def boxes(self, source: str, size: tuple[int, int]) -> np.ndarray:
        """A test photo's labelled boxes, as corners in pixels."""
        path = self.folder / "boxes/labels/test" / f"{Path(source).stem}.txt"
        values = np.array(path.read_text().split() if path.is_file() else [], float)
        x, y, width, height = (values.reshape(-1, 5)[:, 1:] * np.tile(size[::-1], 2)).T
        return np.stack([x - width / 2, y - height / 2, x + width / 2, y + height / 2], axis=1)


def _default(track: Track) -> ImageClassifier:
    return track.trained("default")


def _large_jitter(track: Track) -> ImageClassifier:
    recipe = preset("jitter", SMALL_BACKBONE)
    recipe = replace(recipe, sizes=replace(recipe.sizes, largest=LARGE_INPUT))
    data = DataSettings(str(track.folder / "labels"), image_size=LARGE_INPUT)
    plan = Plan(data, recipe, ExportSettings(export=False), ("unscaled",), seed=track.seed)
    workflow.train(plan, (run := track.run("large-jitter")).folder, resume=True)
    return load_trained(run.model_path)


def _one_column(track: Track) -> ImageClassifier:
    model = _default(track)
    middle = {"spans": [float(np.median(model.windows.spans))]}
    return model.replace(windows=ScanWindows(**model.windows.arguments() | middle))


def _backbone_on_tiles(track: Track) -> ImageClassifier:
    tiles = track.tiles(224, 224 / 1.6)
    return track.on_backbone(tiles, tiles.count)


ENTRIES: dict[str, Callable[[Track], ImageClassifier]] = {
    "default": _default,
    "painted-out": _default,
    "one-column": _one_column,
    "sicnn-reader": lambda track: track.readers(_default(track).locator, "sicnn").small().model,
    "backbone-reader": lambda track: track.on_backbone(_default(track).locator, 4),
    "shrunk": lambda track: track.trained("shrunk", "--no-scan"),
    "large-jitter": _large_jitter,
    "backbone-on-tiles": _backbone_on_tiles,
    "reader-on-tiles": lambda track: track.readers(track.tiles(56, 45)).small().model,
}


def measured(track: Track, entry: str) -> dict[str, object]:
    """The entry's row of results, on the test photos that the default's run was scored on."""
    model, source = ENTRIES[entry](track), track.data.source
    classifier = from_model(entry, model, source.class_names, "stretch")
    scored = pd.read_csv(track.run("default").folder / "predictions.csv")["source"]
    rows, answers = source.examples[source.examples["source"].isin(scored)], []
    classifier.outputs([classifier.fitted(source.load(rows.index[0], model.look_shape[2]))])
    began = time.process_time()
    for row in rows.itertuples():
        photo = source.load(row.Index, model.look_shape[2]).copy()
        boxes = track.boxes(row.source, photo.shape[:2])
        for left, top, right, bottom in boxes.round().astype(int) if entry == "painted-out" else ():
            photo[max(top, 0) : bottom, max(left, 0) : right] = 128
        label = classifier.outputs([classifier.fitted(photo)])["probabilities"].argmax()
        answers.append((label == row.label, (boxes[:, 2:] - boxes[:, :2]).max(initial=0)))
    right, largest = np.array(answers).T
    is_small = (largest > 0) & (largest < 30)
    return {
        "photos": len(rows),
        "accuracy": right.mean(),
        "mean_recall": pd.Series(right).groupby(rows["label"].to_numpy()).mean().mean(),
        "small_photos": is_small.sum(),
        "small_accuracy": right[is_small].mean() if is_small.any() else None,
        "cpu_ms": 1000 * (time.process_time() - began) / len(rows),
    }
