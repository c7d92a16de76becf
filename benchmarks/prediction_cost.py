"""What a prediction of `robust` costs beside one of `plain`: SavedModels, on one thread.

python -m benchmarks.prediction_cost
"""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from app.console import command, parse, print_table
from app.recipes.lookup import NO_BACKBONE, preset
from app.recipes.presets import DEFAULT_BACKBONE
from app.recipes.scan import SMALL_BACKBONE
from app.reporting.tables import write_csv
from benchmarks.cases import CLASSES
from benchmarks.experiments.runner import ONE_THREAD
from scaleproof.tensorflow_setup import load_tensorflow

Predict = Callable[[np.ndarray], object]

NETWORKS = (
    *((NO_BACKBONE, side) for side in (32, 64, 128, 224)),
    (SMALL_BACKBONE, 224),
    (DEFAULT_BACKBONE, 168),
)
_WITH_LARGE_PHOTO = ((NO_BACKBONE, 224), (DEFAULT_BACKBONE, 168))
_PHOTO, _LARGE_PHOTO = (480, 640), (3000, 4000)
_BATCH_SIZES = (1, 8)
_SECONDS_A_TURN = 0.04


@dataclass(frozen=True)
class Flags:
    """Time both recipes, untrained, at each input size."""

    rounds: int = 5
    table: Path = Path("docs/results/prediction-cost.csv")


def exported(recipe: str, backbone: str, side: int) -> Predict:
    """An untrained scout's window is the whole image, which costs more than a closer one."""
    from app.exporting.graph import write_saved_model
    from app.models import Task, build_model
    from scaleproof.inference.session import ModelSession

    task = Task((side, side, 3), CLASSES, mirror=True, fit="crop")
    with TemporaryDirectory() as folder:
        model = build_model(preset(recipe, backbone).network, task)
        write_saved_model(model, Path(folder), fit=task.fit)
        return ModelSession(Path(folder)).run


def take_turn(predict: Predict, images: np.ndarray) -> float:
    """Milliseconds for one image."""
    seconds: list[float] = []
    while sum(seconds) < _SECONDS_A_TURN:
        started = time.process_time()
        predict(images)
        seconds.append(time.process_time() - started)
    return 1000 * statistics.median(seconds) / len(images)


def compared(models: list[Predict], shape: tuple[int, ...], rounds: int) -> dict[str, float]:
    images = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    _warm_up, *turns = ([take_turn(model, images) for model in models] for _ in range(rounds + 1))
    plain, robust = np.median(turns, axis=0)
    figures = {"plain_ms": plain, "robust_ms": robust, "ratio": robust / plain}
    return {name: round(float(value), 2) for name, value in figures.items()}


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.prediction_cost")
    os.environ.update(ONE_THREAD)
    load_tensorflow()
    rows = []
    for backbone, side in NETWORKS:
        models = [exported(recipe, backbone, side) for recipe in ("plain", "robust")]
        shapes = [(count, *size) for size in ((side, side), _PHOTO) for count in _BATCH_SIZES]
        for shape in shapes + [(1, *_LARGE_PHOTO)] * ((backbone, side) in _WITH_LARGE_PHOTO):
            count, height, width = shape
            keys = {"backbone": backbone, "side": side, "images": f"{height}x{width}"}
            rows.append(keys | {"batch_size": count} | compared(models, shape, flags.rounds))
    write_csv(table := pd.DataFrame(rows), flags.table)
    print_table(table, "Milliseconds of CPU time for one image")


if __name__ == "__main__":
    main()
