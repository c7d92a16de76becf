"""From an array's numbers to 8-bit pixels, by one rule for training and for predicting."""

import numpy as np

FROM_16_BITS = 255 / 65535


def factor_to_8_bits(dtype: np.dtype, low: float, high: float) -> float | None:
    """For pixels from `low` to `high`. `None` if that is no usual range."""
    if low >= -0.002 and high <= 1.002:
        return 255
    # Floats that peak a little above 1 are normalised somehow, not nearly black.
    if low >= -0.5 and high <= 255.5 and (high >= 16 or dtype.kind != "f"):
        return 1
    return FROM_16_BITS if dtype.kind == "u" and dtype.itemsize == 2 else None


def in_8_bits(array: np.ndarray, factor: float) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    return np.rint(array.astype(np.float32) * factor).clip(0, 255).astype(np.uint8)
