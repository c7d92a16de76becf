"""What a second look adds to a model that was never trained for one. It scores no test image.

    python -m benchmarks.added_look RUN [RUN ...]

A run is `plain` or `jitter` on boxes, with a convolutional backbone and `--pooling mean`. The look
is `robust`'s, aimed at where the run's own answer draws its evidence from.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from tyro.conf import Positional, arg

from app.console import command, load_tensorflow, parse, print_table
from app.runs import Run


@dataclass(frozen=True)
class Flags:
    runs: Annotated[Positional[tuple[Path, ...]], arg(metavar="RUN [RUN ...]")]


def both_answers(run: Run) -> Callable[[np.ndarray], Any]:
    """From one photo to the logits of the first look, and their sum with the second's."""
    import keras
    import tensorflow as tf

    from app.layers.attention_pooling import AttentionPooling
    from app.layers.feature_scouts import boxes_by_likeness
    from app.layers.first_look import FirstLook
    from app.layers.second_look import SecondLook
    from app.models.loading import load_trained

    manifest, model = run.manifest(), load_trained(run.trained_model_path())
    pooling, standardize, logits = model.layers[
        model.layers.index(model.get_layer("logits")) - 2 :
    ][:3]
    trunk = keras.Model(model.input, pooling.input)
    _, *grid, width = trunk.output_shape
    first_look = FirstLook(manifest.input_shape[:2], manifest.data.fit)
    second_look = SecondLook(trunk, AttentionPooling(grid))

    def by_cell(looks: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        cells = tf.reshape(trunk(looks, training=False), (-1, width))
        return cells, logits(standardize(cells, training=False))

    @tf.function(input_signature=[tf.TensorSpec((1, None, None, 3), tf.uint8)], autograph=False)
    def answer(photo: tf.Tensor) -> tf.Tensor:
        looks, frames = first_look(photo)
        cells, scores = by_cell(looks)
        first = tf.reduce_mean(scores, 0)
        evidence = tf.nn.relu(scores[:, tf.argmax(first)])[None] + 1e-6
        shape = (1, grid[0] * grid[1])
        box = boxes_by_likeness(
            tf.reshape(cells, (*shape, width)), tf.reshape(evidence, shape), grid
        )
        closer = second_look.view(photo, frames, box, 1.0, manifest.recipe.augmentation.mirror)
        return tf.stack([first, first + tf.reduce_mean(by_cell(closer)[1], 0)])

    return lambda photo: answer(photo[None]).numpy()


@command
def main() -> None:
    flags = parse(Flags, None, prog="python -m benchmarks.added_look")
    load_tensorflow()
    from app.evaluation.comparison import gains
    from app.evaluation.predictions import prediction_rows
    from app.workflow import prepare_data
    from pipelines.originals import originals
    from pipelines.protocols import PROTOCOLS

    tables, protocol = [], PROTOCOLS["scenes"]
    for run in map(Run.open, flags.runs):
        data, answer = prepare_data(run.manifest().recipe, run.manifest().data), both_answers(run)
        rows = data.rows("validation", protocol.name)
        every = np.ones(len(rows), bool)
        photos = originals(data.source, rows, every, data.shape, data.fit, protocol.views)
        labels = np.array([[answer(photo).argmax(1) for photo in own] for own in photos])
        one, two = (
            pd.concat(
                prediction_rows(rows, own, np.ones(len(rows)), data.class_names, scale=scale)
                for own, scale in zip(labels[..., looks].T, protocol.scales, strict=True)
            )
            for looks in (0, 1)
        )
        tables.append(gains(two, one).assign(run=run.name))
    table = pd.concat(tables).rename(columns={"baseline": "one look", "own": "two looks"})
    print_table(table.round(3), "Accuracy on the validation objects, in their scenes")


if __name__ == "__main__":
    main()
