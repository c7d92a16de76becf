"""Reading a different window of each image in a batch, as two matrix products.

A placement says where an object lies: its scale, at which 1 fills the image, then how far its
centre is below and to the right of the image's, as shares of the image's height and width.
"""

from keras import ops

from app.layers.convolution import Tensor


def whole_images(images: Tensor) -> Tensor:
    """The placements that leave a float32 batch as it is."""
    return ops.zeros_like(images[:, 0, 0, :1]) + ops.array([1.0, 0.0, 0.0])


def read_windows(images: Tensor, placements: Tensor, mirrored: Tensor = False) -> Tensor:
    """Resample float32 (n, h, w, c), so that what lies at `placements` (n, 3) fills each image.

    Beyond its edges an image is zero or, where `mirrored` (n,) says so, its own reflection.
    """
    _, height, width, channels = images.shape
    scale, down, across = ops.split(placements, 3, axis=1)
    for centre, length, other in ((down, height, width), (across, width, height)):
        lines = ops.reshape(images, (-1, length, other * channels))
        lines = ops.matmul(_axis_weights(length, scale, centre, mirrored), lines)
        images = ops.transpose(ops.reshape(lines, (-1, length, other, channels)), (0, 2, 1, 3))
    return images


def _axis_weights(length: int, scale: Tensor, centre: Tensor, mirrored: Tensor) -> Tensor:
    """(n, length, length): each output pixel's share of each input pixel. Bicubic, antialiased."""
    pixels = ops.arange(length, dtype="float32") + (1 - length) / 2
    positions = pixels * scale + centre * length
    if mirrored is not False:
        reflected = ops.abs(ops.mod(positions - length / 2, 2 * length) - length) - length / 2
        positions = ops.where(mirrored[:, None], reflected, positions)
    # Widening the kernel by the step when shrinking is what antialiases.
    reach = ops.expand_dims(ops.maximum(scale, 1), -1)
    t = ops.minimum(ops.abs(pixels - ops.expand_dims(positions, -1)) / reach, 2)
    near, far = ops.minimum(t, 1), ops.maximum(t, 1)
    weights = (1.5 * near - 2.5) * near * near + 1 + 0.5 * (1 - far) * ops.square(far - 2)  # Keys
    # The image fades out over one pixel, so that no output jumps as a window slides.
    inside = ops.clip((length + 1) / 2 - ops.abs(positions), 0, 1)
    return weights * ops.expand_dims(inside / ops.maximum(ops.sum(weights, -1), 1e-2), -1)
