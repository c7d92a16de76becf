"""Reading a different window of each image in a batch, as two matrix products.

A placement says where an object lies: its scale, at which 1 fills the image, then how far its
centre is below and to the right of the image's, as shares of the image's height and width.
"""

from keras import ops

from app.layers.convolution import Tensor
from pipelines.bicubic import keys_pieces


def whole_images(images: Tensor) -> Tensor:
    """The placements that leave a float32 batch as it is."""
    return ops.zeros_like(images[:, 0, 0, :1]) + ops.array([1.0, 0.0, 0.0])


def read_windows(images: Tensor, placements: Tensor) -> Tensor:
    """Resample float32 (n, h, w, c), so that what lies at `placements` (n, 3) fills each image.

    Beyond its edges an image is zero.
    """
    _, height, width, channels = images.shape
    scale, down, across = ops.split(placements, 3, axis=1)
    for centre, length, other in ((down, height, width), (across, width, height)):
        lines = ops.reshape(images, (-1, length, other * channels))
        lines = ops.matmul(_axis_weights(length, scale, centre), lines)
        images = ops.transpose(ops.reshape(lines, (-1, length, other, channels)), (0, 2, 1, 3))
    return images


def _axis_weights(length: int, scale: Tensor, centre: Tensor) -> Tensor:
    """(n, length, length): each output pixel's share of each input pixel. Bicubic, antialiased."""
    pixels = ops.arange(length, dtype="float32") + (1 - length) / 2
    positions = pixels * scale + centre * length
    # Widening the kernel by the step when shrinking is what antialiases.
    reach = ops.expand_dims(ops.maximum(scale, 1), -1)
    weights = ops.add(*keys_pieces((pixels - ops.expand_dims(positions, -1)) / reach, ops))
    # The image fades out over one pixel, so that no output jumps as a window slides.
    inside = ops.clip((length + 1) / 2 - ops.abs(positions), 0, 1)
    return weights * ops.expand_dims(inside / ops.maximum(ops.sum(weights, -1), 1e-2), -1)
