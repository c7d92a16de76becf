"""The networks on JAX's default device: their agreement with its CPU, and their speed.

KERAS_BACKEND=jax python -m benchmarks.jax_models
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from app.console import command, parse, print_table
from app.models import Task, build_model
from app.recipes.lookup import preset
from app.recipes.presets import DEFAULT_BACKBONE
from app.reporting.tables import write_csv

_CLASSES, _ROUNDS = 10, 20


@dataclass(frozen=True)
class Flags:
    recipes: tuple[str, ...] = ("lenet5", "sfcnn", "cnn-paper", "sicnn-paper", "plain", "robust")
    """From scratch, at 32 pixels. `plain` and `robust` also run on the backbone."""
    backbone: str = DEFAULT_BACKBONE
    batch_size: int = 128
    table: Path = Path("jax-models.csv")


def images_a_second(function: Callable[..., Any], *arguments: Any) -> int:
    import jax

    seconds = []
    for _ in range(_ROUNDS + 1):
        started = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        seconds.append(time.perf_counter() - started)
    return round(len(arguments[-1]) / statistics.median(seconds[1:]))


def measured(name: str, backbone: str | None, batch_size: int) -> dict[str, object]:
    import jax

    recipe, random = preset(name, backbone), np.random.default_rng(0)
    side = recipe.sizes.default if backbone else 32
    keras.utils.set_random_seed(0)
    model = build_model(recipe.network, Task((side, side, 3), _CLASSES, mirror=True))
    # Classifiers and scouts start at zero, where every device would agree.
    weights = [
        np.asarray(each) if np.any(each.numpy()) else random.normal(0, 0.02, each.shape).astype("f")
        for each in model.trainable_variables
    ]
    state = [each.numpy() for each in model.non_trainable_variables]
    images = random.uniform(0, 255, (batch_size, side, side, 3)).astype("float32")

    def forward(weights: Any, state: Any, images: Any, training: bool = False) -> Any:
        return model.stateless_call(weights, state, images, training=training)[0]

    def loss(*arguments: Any) -> Any:
        return -jax.numpy.log(forward(*arguments, training=True)[:, 0] + 1e-9).mean()

    with jax.default_matmul_precision("highest"):
        here, on_cpu = (
            np.asarray(jax.jit(forward)(*jax.device_put((weights, state, images[:4]), device)))
            for device in (jax.devices()[0], jax.devices("cpu")[0])
        )
    arguments = jax.device_put((weights, state, images))
    return {
        "recipe": name,
        "backbone": bool(backbone),
        "device": jax.devices()[0].device_kind,
        "difference": float(np.abs(here - on_cpu).max()),
        "predictions": images_a_second(jax.jit(forward), *arguments),
        "gradients": images_a_second(jax.jit(jax.grad(loss)), *arguments),
    }


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.jax_models")
    cases = [(name, None) for name in flags.recipes]
    rows = [
        measured(name, backbone, flags.batch_size)
        for name, backbone in (*cases, ("plain", flags.backbone), ("robust", flags.backbone))
    ]
    write_csv(table := pd.DataFrame(rows), flags.table)
    print_table(table, "The largest difference in a probability, and images a second")


if __name__ == "__main__":
    main()
