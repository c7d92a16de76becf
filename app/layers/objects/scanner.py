"""A one-stage detector on the cells of a scan."""

from typing import Any

import keras
import numpy as np
from keras import ops

from app.layers.composite import Configurable
from app.layers.convolution import Tensor
from app.layers.looks.windows import size_of
from app.layers.objects.boxes import merged
from app.layers.objects.overview import Overview, sampled
from app.layers.scan.cells import EXCLUDED, STRIDE, CellScanner
from app.layers.scan.pyramid import each_of

POINTS = np.array([[-4, -4], [4, -4], [-4, 4], [4, 4]], "float32")
"""From a cell's centre to the four points that each predict a box, in pixels."""
MOST_OBJECTS = 500
FLOOR = -2.2
"""The least logit of a candidate."""
_MOST_VOTES = 4000
_SMALLEST_IN_REDUCED = 20.0
"""A finer level places a smaller box better."""
_PRIOR = -4.5


@keras.saving.register_keras_serializable(package="scaleproof")
class BoxHead(Configurable, keras.layers.Layer):
    """From cells (batch, rows, columns, features) to a box and class logits at each of `POINTS`.

    As in FCOS (Tian et al. 2019), a box is predicted as the distances to its edges. The results
    are float32 (batch, rows, columns, 4, ...), and the corners are relative to the cell's centre.

    Args:
        classes: How many there are.
        hidden: The channels of its convolutions.
        depth: Residual 3x3 convolutions.
    """

    def __init__(self, classes: int, hidden: int, depth: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.classes, self.hidden, self.depth = classes, hidden, depth
        own: dict[str, Any] = {"dtype": self.dtype_policy, "data_format": "channels_last"}
        self.reduce = keras.layers.Conv2D(hidden, 1, activation="relu", name="reduce", **own)
        self.convolutions = [
            keras.layers.Conv2D(hidden, 3, 1, "same", activation="relu", name=f"conv_{n}", **own)
            for n in range(depth)
        ]
        own |= {"dtype": "float32", "kernel_initializer": "zeros"}
        self.project = keras.layers.Conv2D(len(POINTS) * (4 + classes), 1, name="project", **own)

    def build(self, shape: tuple[Any, ...]) -> None:
        self.reduce.build(shape)
        for layer in (*self.convolutions, self.project):
            layer.build((*shape[:-1], self.hidden))

    def call(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        x = self.reduce(cells)
        for convolution in self.convolutions:
            x = x + convolution(x)
        x = ops.reshape(self.project(x), (-1, *ops.shape(x)[1:3], len(POINTS), 4 + self.classes))
        # A distance may be slightly negative, since a tiny box can lie between the points.
        distances = STRIDE * (ops.exp(ops.minimum(x[..., :4], 4) + 0.7) - 0.5)
        signs = ops.array([-1, -1, 1, 1], "float32")
        return ops.array(np.tile(POINTS, 2)) + signs * distances, x[..., 4:] + _PRIOR

    def compute_output_spec(self, cells: Tensor) -> tuple[keras.KerasTensor, ...]:
        return tuple(keras.KerasTensor((*cells.shape[:3], 4, n)) for n in (4, self.classes))


@keras.saving.register_keras_serializable(package="scaleproof")
class BoxScanner(CellScanner):
    """One head reads every level, so an object of any size meets it at the sizes that it learned.

    Args:
        head: Reads a cell's features and, after them, the overview's at the cell's place.
        overview: Helps with large objects, whose class a small network cannot tell.
    """

    def __init__(
        self, backbone: keras.Model, head: BoxHead, overview: Overview | None = None, **kwargs: Any
    ) -> None:
        super().__init__(backbone, **kwargs)
        self.head, self.overview = head, overview
        # The head learns over two octaves of sizes. Beside an overview, all levels cost little.
        self.octaves = 1 if overview else 2
        if not head.built:
            head.build((None, None, None, self.width + (overview.components if overview else 0)))
        self.built = True

    def call(
        self, images: Tensor, context: Tensor = None, floor: float = FLOOR
    ) -> dict[str, Tensor]:
        """`boxes` (batch, `MOST_OBJECTS`, 4) in pixels, class `logits`, and `is_found`, 1 or 0.

        They are merged, and the best come first. `context` is the overview's projected tokens,
        and `floor` the least logit of a box.
        """
        size, width = size_of(images)[0], 4 + self.head.classes

        def votes(features: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
            factor = places[0, 0, 2]
            if context is not None:
                x, y = places[0, :, 0] / size[0], places[:, 0, 1] / size[1]
                around = sampled(context, x, y, STRIDE * factor / size)
                features = ops.concatenate([features, around], axis=-1)
            corners, logits = self.head(features)
            sides = corners[..., 2:] - corners[..., :2]
            least = _SMALLEST_IN_REDUCED * ops.minimum(factor - 1, 1)
            is_box = ops.logical_and(ops.max(sides, -1) > least, ops.min(sides, -1) > 1)
            boxes = corners * factor + ops.tile(places[:, :, None, :2], (1, 1, 1, 2))
            scores = ops.where(is_box, ops.max(logits, axis=-1), EXCLUDED)
            return scores, ops.concatenate([boxes, logits], axis=-1)

        cells = self.best_cells(images, votes, _MOST_VOTES, width)
        counts = ops.sum(ops.cast(cells[..., 0] > floor, "int32"), axis=1)

        same = 0.45 if self.overview else 0.35  # small objects seldom overlap each other

        def of_image(at: Tensor) -> Tensor:
            own = cells[at, : ops.maximum(counts[at], 1)]
            boxes = ops.minimum(ops.maximum(own[:, 1:5], 0), ops.tile(size, (2,)))
            return merged(own[:, 0], boxes, own[:, 5:], MOST_OBJECTS, same)

        kept = each_of(of_image, ops.shape(images)[0], (MOST_OBJECTS, 1 + width))
        boxes = kept[..., 1:5]
        has_area = ops.min(boxes[..., 2:] - boxes[..., :2], axis=-1) > 0
        is_found = ops.logical_and(kept[..., 0] > floor, has_area)
        is_found = ops.cast(is_found, "float32")[..., None]
        return {"boxes": boxes * is_found, "logits": kept[..., 5:] * is_found, "is_found": is_found}

    def compute_output_spec(self, images: Tensor, *others: Any) -> dict[str, keras.KerasTensor]:
        widths = {"boxes": 4, "logits": self.head.classes, "is_found": 1}
        return {n: keras.KerasTensor((images.shape[0], MOST_OBJECTS, w)) for n, w in widths.items()}
