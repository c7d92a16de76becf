"""Reading a different window of each image in a batch, as two matrix products.

A box or a window is left, top, right and bottom, as shares of the image. A placement says the same
of a box in the image's proportions: its scale, at which 1 fills the image, then how far its centre
is below and to the right of the image's, as shares of the image's height and width.
"""

from collections.abc import Sequence
from typing import NamedTuple

from keras import ops
from keras.backend import is_float_dtype

from app.layers.convolution import Tensor
from scaleproof.images.resampling import cubic_weights, resample

_BLOCK = 16
"""The fewest output lines in a block. Each block reads only its own band of the image."""
_SHORTEST_BANDED = 64
"""For fewer lines, copying the bands takes longer than a product with the whole image."""


def whole_images(images: Tensor) -> Tensor:
    """The placements that leave a float32 batch as it is."""
    return ops.zeros_like(images[:, 0, 0, :1]) + ops.array([1.0, 0.0, 0.0])


def whole_frame() -> Tensor:
    """One box for a whole batch, which is all of each image."""
    return ops.array([[0.0, 0.0, 1.0, 1.0]])


def around(centres: Tensor, sides: Tensor) -> Tensor:
    """Boxes, from their centres and sides, both across and then down."""
    return ops.concatenate([centres - sides / 2, centres + sides / 2], axis=-1)


def as_boxes(placements: Tensor) -> Tensor:
    scale, down, across = ops.split(placements, 3, axis=1)
    return around(ops.concatenate([across, down], axis=1) + 0.5, scale)


def within(frames: Tensor, boxes: Tensor) -> Tensor:
    """From shares of `frames` to shares of the images that hold the frames."""
    corner, sides = frames[:, :2], frames[:, 2:] - frames[:, :2]
    return ops.concatenate([corner + boxes[:, :2] * sides, corner + boxes[:, 2:] * sides], axis=1)


def size_of(images: Tensor) -> Tensor:
    """Width and height, as float32 (1, 2)."""
    _, height, width, _ = ops.shape(images)
    return ops.stack([ops.cast(width, "float32"), ops.cast(height, "float32")])[None]


def read_windows(
    images: Tensor,
    frames: Tensor,
    windows: Tensor,
    size: Sequence[int],
    shown: Sequence[Tensor] = (1.0, 1.0),
) -> Tensor:
    """Resample (n, H, W, c) of any size, so that each window (n, 4) fills `size`. float32.

    Windows (n, k, 4) give n * k results, image by image. One that runs from right to left mirrors.

    Args:
        frames: The parts of the images that the windows are shares of. Where a frame overhangs
            its image, it is zero.
        shown: What multiplies each row (n, k, height) and each column (n, k, width) of the result.
            It must hide those that lie beyond the frame.
    """
    (_, height, width, _), channels = ops.shape(images), images.shape[-1]
    frames, windows = frames[:, None], windows[:, None] if len(windows.shape) == 2 else windows
    rows = _taps(height, size[0], frames[..., 1::2], windows[..., 1::2], shown[0])
    columns = _taps(width, size[1], frames[..., ::2], windows[..., ::2], shown[1])
    if not isinstance(width, int):  # Leave out the columns that no window reads.
        lines = ops.reshape(images, (-1, width * channels))
        first, stop = _span(columns.centres, columns.reach, width)
        first, width = _run(ops.min(first), ops.max(stop), width)
        lines = lines[:, first * channels : (first + width) * channels]
        images = ops.reshape(lines, (-1, height, width, channels))
        columns = columns._replace(centres=columns.centres - ops.cast(first, "float32"))
    return resample(images, rows, columns, size, ops, _banded_product)


def coverage(windows: Tensor, size: Sequence[int]) -> list[Tensor]:
    """How much of each row and of each column lies inside the frame.

    It fades out over one pixel of `size`, so that no output jumps as a window slides.
    """
    axes = zip(size, (windows[..., 1::2], windows[..., ::2]), strict=True)
    return [
        ops.clip((0.5 - ops.abs(_places(length, ends) - 0.5)) * length + 0.5, 0, 1)
        for length, ends in axes
    ]


def _places(length: int, ends: Tensor) -> Tensor:
    """(..., length): the centres of so many pixels between each pair of `ends`."""
    shares = (ops.arange(length, dtype="float32") + 0.5) / length
    return ends[..., :1] + shares * (ends[..., 1:] - ends[..., :1])


class _Taps(NamedTuple):
    """Along one axis, where each output pixel (n, k, length) lies, in input pixels."""

    centres: Tensor
    reach: Tensor
    """(n, k, 1): the step between output pixels, at least 1. The kernel spans four steps."""
    shown: Tensor


def _taps(stored: Tensor, length: int, frames: Tensor, windows: Tensor, shown: Tensor) -> _Taps:
    count, places = ops.cast(stored, "float32"), _places(length, windows)
    first, side = frames[..., :1], frames[..., 1:] - frames[..., :1]
    beyond = ops.abs(first + ops.clip(places, 0, 1) * side - 0.5) - 0.5
    step = ops.abs(windows[..., 1:] - windows[..., :1]) * side * count / length
    centres = (first + places * side) * count
    return _Taps(centres, ops.maximum(step, 1), shown * ops.clip(1 - 1e3 * beyond, 0, 1))


def _banded_product(taps: _Taps, lines: Tensor) -> Tensor:
    """From (n, 1 or k, stored, values) to float32 (n, k, length, values). Bicubic, antialiased."""
    batch, copies, stored, values = ops.shape(lines)
    (_, count, length), reach = taps.centres.shape, taps.reach[..., None]
    # A band's height depends on the windows, so a graph of fixed shapes multiplies every line.
    if isinstance(stored, int) or length < _SHORTEST_BANDED:
        pixels = ops.cast(ops.arange(stored, dtype="int32"), "float32")
        weights = _weights(pixels, taps.centres, reach, taps.shown)
        return ops.matmul(weights, ops.cast(lines, "float32"))
    block = next(each for each in range(_BLOCK, length + 1) if length % each == 0)
    in_blocks = (-1, count, length // block, block)
    centres, shown = ops.reshape(taps.centres, in_blocks), ops.reshape(taps.shown, in_blocks)
    first, band = _run(*_span(centres, reach, stored), stored)
    pixels = first + ops.arange(band, dtype="int32")
    starts = ops.reshape(ops.arange(batch * copies, dtype="int32") * stored, (-1, copies, 1, 1))
    weights = _weights(ops.cast(pixels, "float32")[..., None, :], centres, reach[..., None], shown)
    lines = ops.reshape(lines, (-1, values))

    def sliced(each: tuple[Tensor, Tensor]) -> Tensor:
        return ops.matmul(each[1], ops.cast(lines[each[0] : each[0] + band], "float32"))

    if is_float_dtype(lines.dtype):
        products = ops.matmul(weights, ops.cast(ops.take(lines, starts + pixels, 0), "float32"))
    else:  # TensorFlow cannot gather bytes on a GPU, so slice and convert one band at a time.
        weights = ops.broadcast_to(weights, (batch, count, length // block, block, band))
        each = ops.reshape(starts + first, (-1,)), ops.reshape(weights, (-1, block, band))
        products = ops.map(sliced, each)
    return ops.reshape(products, (-1, count, length, values))


def _span(centres: Tensor, reach: Tensor, stored: Tensor) -> tuple[Tensor, Tensor]:
    """The first line that the last axis of `centres` reads, and the line after its last."""
    lowest, highest = (extreme(centres, axis=-1, keepdims=True) for extreme in (ops.min, ops.max))
    ends = (lowest - 2 * reach, highest + 2 * reach)
    first, stop = (ops.clip(ops.cast(end + 0.5, "int32"), 0, stored) for end in ends)
    return first, stop


def _run(first: Tensor, stop: Tensor, stored: Tensor) -> tuple[Tensor, Tensor]:
    """Extend the spans to one length, inside the image. Returns their starts and that length."""
    length = ops.maximum(ops.max(stop - first), 1)
    return ops.minimum(first, stored - length), length


def _weights(pixels: Tensor, centres: Tensor, reach: Tensor, shown: Tensor) -> Tensor:
    """(..., centres, pixels). Dividing before the subtraction saves a pass over that array."""
    distances = (pixels + 0.5) / reach - centres[..., None] / reach
    return cubic_weights(distances, ops, shown, exact=False)
