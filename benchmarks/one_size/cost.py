"""What a prediction costs: `KERAS_BACKEND=jax python -m benchmarks.one_size.cost > cost.csv`."""

import sys
import timeit
from dataclasses import replace

import jax
import numpy as np
import pandas as pd

from app.models import Task, build_model
from app.recipes import preset
from app.recipes.networks import Network
from benchmarks.one_size.trainer import first_state, scope

_SHAPE, _BATCH = (32, 32, 3), 500


def microseconds(network: Network) -> float:
    """For one image of CIFAR-10's size, in float32: the median of 30 batches."""
    with jax.default_device(jax.devices("cpu")[0]):
        model = build_model(network, Task(_SHAPE, 10))

    def predict(weights: list, others: list, images: jax.Array) -> jax.Array:
        with scope(model, weights, others):
            return model.look(images)["logits"]

    images = np.random.default_rng(0).integers(256, size=(_BATCH, *_SHAPE), dtype=np.uint8)
    inputs = jax.device_put((*first_state(model)[:2], images), jax.devices()[0])
    compiled = jax.jit(predict).lower(*inputs).compile()
    seconds = timeit.repeat(lambda: compiled(*inputs).block_until_ready(), number=1, repeat=30)
    return round(1e6 * np.median(seconds) / _BATCH, 2)


def main() -> None:
    names = ("sfcnn", "cnn-paper", "sicnn-paper", "plain", "sicnn-pooled")
    networks = {name: preset(name).network for name in names}
    pooled = networks["sicnn-pooled"]
    every = replace(pooled, read_columns=pooled.columns)
    networks[f"sicnn-pooled --read-columns {pooled.columns}"] = every
    table = pd.DataFrame(
        {"recipe": [*networks], "microseconds": [*map(microseconds, networks.values())]}
    )
    table.assign(device=jax.devices()[0].device_kind).to_csv(sys.stdout, index=False)


if __name__ == "__main__":
    main()
