"""Reading a different window of each image in a batch, as two matrix products.

A box or a window is left, top, right and bottom, as shares of the image. A placement says the same
of a box in the image's proportions: its scale, at which 1 fills the image, then how far its centre
is below and to the right of the image's, as shares of the image's height and width.
"""

from collections.abc import Sequence

from keras import ops

from app.layers.convolution import Tensor
from pipelines.bicubic import keys_pieces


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
    flip: bool = False,
) -> Tensor:
    """Resample (n, H, W, c) of any size, so that each window (n, 4) fills `size`. float32.

    Args:
        frames: The parts of the images that the windows are shares of. Where a frame overhangs
            its image, it is zero.
        shown: What multiplies each row (n, height) and each column (n, width) of the result. It
            must hide those that lie beyond the frame.
        flip: Mirror the result.
    """
    (_, height, width, _), channels = ops.shape(images), images.shape[-1]
    rows = _axis_weights(height, size[0], frames[:, 1::2], windows[:, 1::2], shown[0])
    columns = _axis_weights(width, size[1], frames[:, ::2], windows[:, ::2], shown[1])
    columns = ops.flip(columns, 1) if flip else columns
    # Rows first, for which a large image needs no transposing.
    lines = ops.reshape(ops.cast(images, "float32"), (-1, height, width * channels))
    lines = ops.reshape(ops.matmul(rows, lines), (-1, size[0], width, channels))
    lines = ops.reshape(ops.transpose(lines, (0, 2, 1, 3)), (-1, width, size[0] * channels))
    lines = ops.reshape(ops.matmul(columns, lines), (-1, size[1], size[0], channels))
    return ops.transpose(lines, (0, 2, 1, 3))


def coverage(windows: Tensor, size: Sequence[int]) -> list[Tensor]:
    """How much of each row and of each column lies inside the frame.

    It fades out over one pixel of `size`, so that no output jumps as a window slides.
    """
    axes = zip(size, (windows[:, 1::2], windows[:, ::2]), strict=True)
    return [
        ops.clip((0.5 - ops.abs(_places(length, ends) - 0.5)) * length + 0.5, 0, 1)
        for length, ends in axes
    ]


def _places(length: int, ends: Tensor) -> Tensor:
    """(n, length): the centres of so many pixels between each pair of `ends`."""
    shares = (ops.arange(length, dtype="float32") + 0.5) / length
    return ends[:, :1] + shares * (ends[:, 1:] - ends[:, :1])


def _axis_weights(
    stored: Tensor, length: int, frames: Tensor, windows: Tensor, shown: Tensor
) -> Tensor:
    """(n, length, stored): each output pixel's share of each input pixel. Bicubic, antialiased."""
    count, places = ops.cast(stored, "float32"), _places(length, windows)
    first, side = frames[:, :1], frames[:, 1:] - frames[:, :1]
    beyond = ops.abs(first + ops.clip(places, 0, 1) * side - 0.5) - 0.5
    shown = shown * ops.clip(1 - 1e3 * beyond, 0, 1)
    # Widening the kernel by the step when shrinking is what antialiases.
    reach = ops.maximum((windows[:, 1:] - windows[:, :1]) * side * count / length, 1)
    pixels = (ops.arange(count, dtype="float32") + 0.5) / reach
    centres = (first + places * side) * count / reach
    weights = ops.add(*keys_pieces(pixels[:, None] - centres[..., None], ops))
    return weights * (shown / ops.maximum(ops.sum(weights, -1), 1e-2))[..., None]
