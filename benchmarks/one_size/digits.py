"""MNIST at other sizes: STIR (Altstidl et al. 2023) and MNIST Large Scale (Jansson and Lindeberg).

Both resize a digit, lay it on a black canvas, smooth it in proportion to its size, and sharpen it
again with an arctangent, so that the blur of resampling does not reveal the size.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from benchmarks.one_size.views import resizing_matrix

MNIST_SIDE, STIR_SIDE, LARGE_SIDE = 28, 64, 112
STIR_SIZES = range(17, 65)
STIR_DIGITS_OF_A_CLASS = 50
LARGE_SCALES = tuple(2 ** (step / 4) for step in range(-4, 13))


def stir_rows(labels: np.ndarray, block: int) -> np.ndarray:
    """The first (0) or second (1) 50 digits of each class, after STIR's shuffle."""
    shuffled = (
        np.random.RandomState(42).permutation(np.flatnonzero(labels == n)) for n in range(10)
    )
    start = block * STIR_DIGITS_OF_A_CLASS
    return np.concatenate([rows[start : start + STIR_DIGITS_OF_A_CLASS] for rows in shuffled])


def stir(digits: np.ndarray, size: int, corners: np.ndarray) -> np.ndarray:
    """Digits (n, 28, 28, 1) at `size` pixels, with their top and left at `corners` (n, 2)."""
    # STIR resizes with scikit-image: a Gaussian against aliasing, then a cubic spline.
    weights = np.eye(MNIST_SIDE)
    if size < MNIST_SIDE:
        weights = ndimage.gaussian_filter1d(weights, (MNIST_SIDE / size - 1) / 2, 0, mode="mirror")
    zoom = size / MNIST_SIDE
    weights = np.stack([ndimage.zoom(w, zoom, mode="mirror", grid_mode=True) for w in weights.T], 1)
    placed = np.stack([_placed(weights, at, STIR_SIDE) for at in range(STIR_SIDE - size + 1)])
    return _rendered(digits, *placed[corners.T], _smoothing(STIR_SIDE, zoom))


def large_scale(digits: np.ndarray, scale: float) -> np.ndarray:
    """Digits (n, 28, 28, 1) at `scale` times their size, centred in 112 pixels."""
    size = round(MNIST_SIDE * scale)
    placed = _placed(resizing_matrix(MNIST_SIDE, size), (LARGE_SIDE - size) // 2, LARGE_SIDE)
    smoothing = _smoothing(LARGE_SIDE, scale)
    parts = (digits[at : at + 2500] for at in range(0, len(digits), 2500))
    return np.concatenate([_rendered(part, placed, placed, smoothing) for part in parts])


def _placed(weights: np.ndarray, start: int, side: int) -> np.ndarray:
    """The resizing `weights` for a canvas, on which the digit may begin outside."""
    return np.eye(side, len(weights), -start) @ weights


def _smoothing(side: int, scale: float) -> np.ndarray:
    return ndimage.gaussian_filter1d(np.eye(side), 7 / 8 * scale, axis=0, mode="nearest")


def _rendered(digits: np.ndarray, *matrices: np.ndarray) -> np.ndarray:
    with jax.default_matmul_precision("highest"):
        return np.asarray(_render(digits[..., 0], *matrices))[..., None]


@jax.jit
def _render(
    digits: jax.Array, rows: jax.Array, columns: jax.Array, smoothing: jax.Array
) -> jax.Array:
    images = jnp.clip(rows @ digits @ columns.mT, 0, digits.max((1, 2), keepdims=True))
    images = jnp.arctan(0.02 * (smoothing @ images @ smoothing.T - 128))
    images -= images.min((1, 2), keepdims=True)
    return (255 * (images / images.max((1, 2), keepdims=True))).astype(jnp.uint8)
