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
    windows: Tensor,
    size: Sequence[int],
    shown: Sequence[Tensor],
    flip: bool = False,
) -> Tensor:
    """Resample float32 (n, H, W, c) of any size, so that each window (n, 4) fills `size`.

    Args:
        shown: What multiplies each row (n, height) and each column (n, width) of the result. It
            must hide those that lie beyond the image.
        flip: Mirror the result.
    """
    (_, height, width, _), channels = ops.shape(images), images.shape[-1]
    rows = _axis_weights(height, size[0], windows[:, 1:2], windows[:, 3:], shown[0])
    columns = _axis_weights(width, size[1], windows[:, :1], windows[:, 2:3], shown[1])
    columns = ops.flip(columns, 1) if flip else columns
    # Rows first, for which a large image needs no transposing.
    lines = ops.matmul(rows, ops.reshape(images, (-1, height, width * channels)))
    lines = ops.transpose(ops.reshape(lines, (-1, size[0], width, channels)), (0, 2, 1, 3))
    lines = ops.matmul(columns, ops.reshape(lines, (-1, width, size[0] * channels)))
    return ops.transpose(ops.reshape(lines, (-1, size[1], size[0], channels)), (0, 2, 1, 3))


def coverage(windows: Tensor, size: Sequence[int]) -> list[Tensor]:
    """How much of each row and of each column lies on the image.

    The image fades out over one pixel of `size`, so that no output jumps as a window slides.
    """
    return [ops.clip(margin + 0.5, 0, 1) for margin in _margins(windows, size)]


def on_image(windows: Tensor, size: Sequence[int]) -> list[Tensor]:
    """As `coverage`, but a row or a column begins to fade only where that has ended."""
    return [ops.clip(2 * margin + 2, 0, 1) for margin in _margins(windows, size)]


def _margins(windows: Tensor, size: Sequence[int]) -> list[Tensor]:
    """From each row and column to the image's nearer edge, as if the image had `size`."""
    left, top, right, bottom = ops.split(windows, 4, axis=1)
    axes = ((size[0], top, bottom), (size[1], left, right))
    return [(0.5 - ops.abs(_places(*axis) - 0.5)) * axis[0] for axis in axes]


def _places(length: int, first: Tensor, last: Tensor) -> Tensor:
    """(n, length): the centres of the output's pixels, as shares of the image."""
    return first + (ops.arange(length, dtype="float32") + 0.5) / length * (last - first)


def _axis_weights(
    stored: Tensor, length: int, first: Tensor, last: Tensor, shown: Tensor
) -> Tensor:
    """(n, length, stored): each output pixel's share of each input pixel. Bicubic, antialiased."""
    count = ops.cast(stored, "float32")
    # Widening the kernel by the step when shrinking is what antialiases.
    reach = ops.maximum((last - first) * count / length, 1)
    pixels = (ops.arange(count, dtype="float32") + 0.5) / reach
    centres = _places(length, first, last) * count / reach
    weights = ops.add(*keys_pieces(pixels[:, None] - centres[..., None], ops))
    return weights * (shown / ops.maximum(ops.sum(weights, -1), 1e-2))[..., None]
