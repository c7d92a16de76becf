"""Pictures of a large photo and of a small window in it, for reports and the server's page."""

import numpy as np
from PIL import Image, ImageDraw

from scaleproof.images.flatten import as_image

_CONTEXT = 1.8
"""The side of what is shown, divided by the window's longer side."""
_OUTLINE = "#00e5ff"


def shrunk(pixels: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """From uint8 (H, W, c), reduced if it does not fit in this width and height."""
    image = as_image(pixels)
    image.thumbnail(size)
    return image


def enlarged(pixels: np.ndarray, box: np.ndarray, side: int) -> Image.Image:
    """A box, in shares of uint8 (H, W, c), outlined among the original pixels around it.

    The picture is a square of this side, unless the photo is too narrow for one.
    """
    size = np.array(pixels.shape[1::-1])
    corners = np.clip(box, 0, 1).reshape(2, 2) * size
    sides = np.clip(round(_CONTEXT * np.ptp(corners, axis=0).max()), 1, size)
    left, top = start = np.clip(np.rint(corners.mean(0) - sides / 2), 0, size - sides).astype(int)
    part = as_image(pixels[top : top + sides[1], left : left + sides[0]])
    shown = np.maximum(np.rint(sides * side / sides.max()), 1).astype(int)
    image = part.resize(shown.tolist(), Image.Resampling.BICUBIC).convert("RGB")
    outline = np.sort((corners - start) / sides * (shown - 1), axis=0)
    ImageDraw.Draw(image).rectangle(outline.ravel().tolist(), None, _OUTLINE, 2)
    return image
