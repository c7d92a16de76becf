"""A grid of tiles in place of the scan, for the rivals that read every part of a photo."""

import keras
import numpy as np
from keras import ops

from app.layers.convolution import Tensor
from app.layers.looks.locator import Locator
from app.layers.scan.scanner import Scanner


class Tiles(Locator):
    """Has a `Scanner`'s outputs, with equal scores, for photos of one `size`."""

    locate = Scanner.locate

    def __init__(self, size: tuple[int, int], stride: int, side: float, classes: int) -> None:
        super().__init__(autocast=False)
        counts = np.ceil(np.divide(size, stride)).astype(int)
        y, x = ((np.arange(n) + 0.5) * length / n for n, length in zip(counts, size, strict=True))
        self.squares = np.stack(np.meshgrid(x, y, [side]), axis=-1).reshape(-1, 3).astype("f")
        self.count, self.classes = len(self.squares), classes

    def call(self, images: Tensor) -> dict[str, keras.KerasTensor]:
        zeros = ops.zeros((ops.shape(images)[0], self.count, 1))
        responses = ops.repeat(zeros, self.classes, axis=2)
        return {"squares": zeros + self.squares, "scores": zeros[..., 0], "responses": responses}
