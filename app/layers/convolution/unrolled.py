"""The banded form as one lookup and one matrix product, for few images or small maps.

With so little work, setting up a convolution takes longer than running it. The lookup's gradient
is slow, so training uses only tiles of one pixel, whose band is the kernel itself.
"""

from dataclasses import dataclass

import numpy as np
from keras import ops

from app.layers.convolution.banded import Banded
from app.layers.convolution.direct import Tensor


@dataclass(frozen=True)
class Unrolled(Banded):
    name = "unrolled"

    def prepare(self, kernel: Tensor) -> Tensor:
        is_own_band = self.group == 1 and self.tiles > 1
        return kernel if is_own_band else super().prepare(kernel)

    def _slide(self, merged: Tensor, band: Tensor) -> Tensor:
        rows = self.geometry.rows
        _, height, groups, depth = merged.shape
        corners = np.add.outer(groups * rows.stride * np.arange(rows.output), np.arange(self.tiles))
        window = np.add.outer(groups * np.arange(rows.kernel), np.arange(self.reach))
        indices = np.add.outer(corners, window).ravel().astype("int32")
        patches = ops.take(ops.reshape(merged, (-1, height * groups, depth)), indices, axis=1)
        patches = ops.reshape(patches, (-1, window.size * depth))
        return ops.matmul(patches, ops.reshape(band, (window.size * depth, -1)))
