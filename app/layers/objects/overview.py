"""A vision transformer's tokens of a whole photo, as context for the cells of a scan."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from app.layers.backbones.transformer import PatchTokens, TokenNormalization, TransformerBlock
from app.layers.composite import Composite
from app.layers.convolution import Tensor
from app.layers.looks.windows import size_of
from app.layers.scan.pyramid import LEVELS, Pyramid
from scaleproof.images.resampling import cubic_weights, resample

MOST_TOKENS = 1500


@keras.saving.register_keras_serializable(package="scaleproof")
class Overview(Composite, keras.layers.Layer):
    """Runs the blocks of a model's own reader on a larger grid, in the photo's proportions.

    Args:
        patch: A patch's side in pixels.
        grid: The side of the square of position embeddings, which is resampled for each photo.
        width: The transformer's.
        leading: Its learned tokens in front of the patches.
        scale: With `offset`, from pixels to the transformer's inputs, by channel.
        components: The tokens are projected to so many.
    """

    def __init__(
        self,
        patch: int,
        grid: int,
        width: int,
        leading: int,
        scale: Sequence[float],
        offset: Sequence[float],
        components: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False, "dtype": "float32"})
        self.patch, self.grid, self.width, self.leading = patch, grid, width, leading
        self.scale, self.offset, self.components = tuple(scale), tuple(offset), components
        self.patches = PatchTokens((patch, patch), width, leading, name="patches")
        self.patches.build((None, grid * patch, grid * patch, len(scale)))
        self.projection = self.add_weight((2 * width, components), "zeros", name="projection")
        self.built = True

    def call(self, tokens: Tensor) -> Tensor:
        """Projects the `tokens` to (batch, rows, columns, components)."""
        flat = ops.matmul(ops.reshape(tokens, (-1, 2 * self.width)), self.projection)
        return ops.reshape(flat, (-1, *ops.shape(tokens)[1:3], self.components))

    def compute_output_shape(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        return (*shape[:3], self.components)

    def tokens(self, images: Tensor, reader: keras.Model) -> Tensor:
        """(batch, rows, columns, 2 * width): the last block's, after those of an earlier one."""
        size, patch = size_of(images)[0], self.patch
        step = ops.maximum(ops.sqrt(size[0] * size[1] / MOST_TOKENS), patch)
        counts = ops.cast(ops.clip(size / step + 0.5, 1, MOST_TOKENS), "int32")
        columns, rows = counts[0], counts[1]
        level = ops.sum(ops.cast(step >= patch * 2.0 ** ops.arange(1.0, LEVELS), "int32"))
        pyramid = Pyramid(images)
        pixels = ops.cast(pyramid.rows(level, 0, ops.take(pyramid.heights, level)), "float32")
        x = ops.clip(_resized(pixels, rows * patch, columns * patch), 0, 255)
        x = x * ops.array(self.scale, "float32") + ops.array(self.offset, "float32")
        x = ops.transpose(ops.reshape(x, (-1, patch, columns, patch * x.shape[-1])), (0, 2, 1, 3))
        x = ops.matmul(ops.reshape(x, (-1, self.patches.kernel.shape[0])), self.patches.kernel)
        x = ops.pad(
            ops.reshape(x, (-1, rows * columns, self.width)), ((0, 0), (self.leading, 0), (0, 0))
        )
        table = ops.convert_to_tensor(self.patches.positions)
        square = ops.reshape(table[self.leading :], (1, self.grid, self.grid, self.width))
        placed = ops.reshape(_resized(square, rows, columns), (-1, self.width))
        x = x + ops.concatenate([table[: self.leading], placed])
        blocks, norm = transformer_of(reader)
        outputs = [x := block(x) for block in blocks]
        both = [norm(outputs[at])[:, self.leading :] for at in (len(blocks) * 3 // 4 - 1, -1)]
        both = ops.cast(ops.concatenate(both, axis=-1), "float32")
        return ops.reshape(both, (-1, rows, columns, 2 * self.width))


def transformer_of(reader: keras.Model) -> tuple[list[TransformerBlock], TokenNormalization]:
    """The blocks and the last normalisation of a reader on a pretrained transformer."""
    backbone = reader.get_layer("backbone")
    blocks = [layer for layer in backbone.layers if isinstance(layer, TransformerBlock)]
    return blocks, backbone.get_layer("norm")


def sampled(maps: Tensor, x: Tensor, y: Tensor, steps: Tensor) -> Tensor:
    """`maps` (n, rows, columns, c) at the places that `x` and `y` list, with edges repeated.

    Those, and the `steps` between them across and down, are shares of the map.
    """
    _, rows, columns, _ = ops.shape(maps)

    def weights(shares: Tensor, step: Tensor, count: Tensor) -> Tensor:
        pixels = _centres(count)
        length = ops.cast(count, "float32")
        centres = ops.minimum(ops.maximum(shares * length, 0.5), length - 0.5)
        distances = (pixels - centres[:, None]) / ops.maximum(step * length, 1)
        return cubic_weights(distances, ops)[None, None]

    down, across = weights(y, steps[1], rows), weights(x, steps[0], columns)
    return resample(maps, down, across, (ops.shape(y)[0], ops.shape(x)[0]), ops)


def _resized(maps: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    steps = 1 / ops.cast(ops.stack([columns, rows]), "float32")
    return sampled(maps, _centres(columns) * steps[0], _centres(rows) * steps[1], steps)


def _centres(count: Tensor) -> Tensor:
    return ops.cast(ops.arange(count, dtype="int32"), "float32") + 0.5
