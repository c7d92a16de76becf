"""A batch of images at every octave, from which a graph can cut regions of any size."""

from collections.abc import Callable, Sequence

import keras
from keras import ops

from app.layers.convolution import Tensor
from scaleproof.images.resampling import cubic_weights, resample

LEVELS = 8


class Pyramid:
    """Level l is the images averaged over 2^l pixels each way, as uint8.

    The levels share one flat tensor, so that a single loop can visit them all.
    """

    def __init__(self, images: Tensor) -> None:
        self.channels, pixels = images.shape[-1], ops.cast(images, "float32")
        is_bytes = keras.backend.standardize_dtype(images.dtype) == "uint8"
        levels = [images if is_bytes else _as_bytes(pixels)]
        for _ in range(1, LEVELS):
            pixels = ops.average_pool(pixels, 2, 2, "same", "channels_last")
            levels.append(_as_bytes(pixels))
        sizes = ops.stack([ops.stack([*map(_integer, ops.shape(each)[1:3])]) for each in levels])
        self.heights, self.widths = sizes[:, 0], sizes[:, 1]
        lengths = self.heights * self.widths * self.channels
        self._starts = ops.cumsum(lengths) - lengths
        self._flat = ops.concatenate(
            [ops.reshape(each, (ops.shape(images)[0], -1)) for each in levels], axis=1
        )

    def rows(self, level: Tensor, top: Tensor, bottom: Tensor, image: Tensor = None) -> Tensor:
        """uint8 (batch, bottom - top, width, channels), or the same of one `image`."""
        start, width = ops.take(self._starts, level), ops.take(self.widths, level)
        first, stop = (start + row * width * self.channels for row in (top, bottom))
        flat = self._flat[:, first:stop] if image is None else self._flat[image, first:stop]
        return ops.reshape(flat, (-1, bottom - top, width, self.channels))

    def crops(self, squares: Tensor, size: int) -> Tensor:
        """Resample squares (batch, K, 3) to float32 (batch * K, size, size, channels).

        A square is its centre's x and y and its side, in pixels. It is read from the coarsest level
        that has enough detail, so its cost does not depend on its size. Edges are repeated.
        """
        count, squares = ops.shape(squares)[1], ops.reshape(squares, (-1, 3))
        octaves = 2.0 ** ops.arange(1, LEVELS, dtype="float32")
        level = ops.sum(ops.cast(squares[:, 2:] >= size * octaves, "int32"), axis=1)
        squares = squares / 2.0 ** ops.cast(level, "float32")[:, None]
        extent = ops.stack([ops.take(each, level) for each in (self.widths, self.heights)], axis=1)
        offsets = (ops.arange(size, dtype="float32") + 0.5) / size - 0.5
        centres = squares[:, :2, None] + squares[:, 2:, None] * offsets
        centres = ops.minimum(
            ops.maximum(centres, 0.5), ops.cast(extent, "float32")[..., None] - 0.5
        )
        reach = ops.maximum(squares[:, 2:] / size, 1)
        first = ops.cast(ops.maximum(centres[..., 0] - 2 * reach, 0), "int32")
        stop = ops.minimum(ops.cast(centres[..., -1] + 2 * reach, "int32") + 1, extent)
        image = ops.arange(ops.shape(squares)[0], dtype="int32") // count

        def crop(at: Tensor) -> Tensor:
            lines = self.rows(level[at], first[at, 1], stop[at, 1], image[at])
            patch = ops.cast(lines[:, :, first[at, 0] : stop[at, 0]], "float32")
            columns, rows = (
                cubic_weights((pixels - centres[at, axis, :, None]) / reach[at], ops)[None, None]
                for axis in (0, 1)
                for pixels in [
                    ops.cast(ops.arange(first[at, axis], stop[at, axis]), "float32") + 0.5
                ]
            )
            return resample(patch, rows, columns, (size, size), ops)[0]

        return each_of(crop, ops.shape(squares)[0], (size, size, self.channels))


def each_of(function: Callable[[Tensor], Tensor], count: Tensor, shape: Sequence[int]) -> Tensor:
    """Stack `function(0)` to `function(count - 1)`, reshaped to (-1, *shape).

    The function may slice by values. Only TensorFlow can put such a loop into a graph.
    """
    if keras.backend.backend() == "tensorflow":
        results = ops.map(function, ops.arange(count, dtype="int32"))
    else:
        results = ops.stack([function(at) for at in range(int(count))])
    return ops.reshape(results, (-1, *shape))


def _as_bytes(pixels: Tensor) -> Tensor:
    return ops.cast(ops.clip(pixels + 0.5, 0, 255), "uint8")


def _integer(value: Tensor) -> Tensor:
    return ops.convert_to_tensor(value, "int32")
