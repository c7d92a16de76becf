"""Overlaps of boxes, and merging those that show one object. A box is xmin, ymin, xmax, ymax."""

from keras import ops

from app.layers.convolution import Tensor
from app.layers.scan.cells import EXCLUDED, highest, unsuppressed

_AGREEING = 0.6
"""An intersection over union."""


def overlap(first: Tensor, second: Tensor, generalized: bool = False) -> Tensor:
    """Intersection over union of boxes (..., 4) that broadcast.

    The `generalized` one (Rezatofighi et al. 2019) keeps falling as boxes move apart.
    """
    a, b = ops.unstack(first, 4, axis=-1), ops.unstack(second, 4, axis=-1)

    def area(left: Tensor, top: Tensor, right: Tensor, bottom: Tensor) -> Tensor:
        return ops.relu(right - left) * ops.relu(bottom - top)

    shared = area(*map(ops.maximum, a[:2], b[:2]), *map(ops.minimum, a[2:], b[2:]))
    union = area(*a) + 1e-6 + area(*b) - shared
    if not generalized:
        return shared / union
    hull = area(*map(ops.minimum, a[:2], b[:2]), *map(ops.maximum, a[2:], b[2:])) + 1e-6
    return shared / union + union / hull - 1


def merged(scores: Tensor, boxes: Tensor, values: Tensor, count: int, same: float) -> Tensor:
    """From one image's votes, best first, to (1, count, 5 + width): a score, a box and values.

    A box goes if a better one overlaps it by more than `same`, whatever their classes. One that
    stays becomes the weighted mean of the votes that agree with it.
    """
    overlaps = overlap(boxes[:, None], boxes[None])
    weights = ops.cast(overlaps > _AGREEING, "float32") * ops.sigmoid(scores)
    means = ops.matmul(weights, boxes) / (ops.sum(weights, axis=1, keepdims=True) + 1e-12)
    scores = ops.where(unsuppressed(overlaps > same) > 0, scores, EXCLUDED)
    rows = ops.pad(ops.concatenate([means, values], axis=1), ((0, count), (0, 0)))
    return highest(ops.pad(scores, ((0, count),), "constant", EXCLUDED)[None], rows[None], count)


def as_squares(boxes: Tensor) -> Tensor:
    """The centre's x and y, and the longer side."""
    sides = ops.max(boxes[..., 2:] - boxes[..., :2], axis=-1, keepdims=True)
    return ops.concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, sides], axis=-1)
