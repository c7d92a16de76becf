"""The one decoder: file bytes to upright sRGB pixels, for training, `predict` and `serve` alike."""

from pathlib import Path

import numpy as np
from PIL import Image

from scaleproof.errors import UserError
from scaleproof.images.errors import MAX_PIXELS, ImageTooLargeError, UnreadableImageError
from scaleproof.images.files import IMAGE_SUFFIXES, ImageData, pixel_count

__all__ = [
    "IMAGE_SUFFIXES",
    "MAX_PIXELS",
    "ImageData",
    "ImageTooLargeError",
    "UnreadableImageError",
    "decode",
    "pixel_count",
    "undamaged",
    "with_channels",
]


def decode(file: bytes | Path, channels: int | None = None) -> np.ndarray:
    """The image as a viewer shows it: uint8 (height, width, 1 or 3), which may be read-only.

    Without `channels`, a grey file gives one channel and any other three. An animation or a
    file of several pages gives its first image. Safe to call from several threads.
    """
    pixels = undamaged(file).pixels()
    return pixels if channels is None else with_channels(pixels, channels)


def undamaged(file: bytes | Path) -> ImageData:
    try:
        image = ImageData(file if isinstance(file, bytes) else file.read_bytes())
    except OSError as error:
        raise UnreadableImageError(error.strerror) from error
    if image.damage:
        raise UnreadableImageError(image.damage)
    return image


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Convert uint8 (..., height, width, 1 or 3): grey is repeated, colour becomes BT.601 luma."""
    present = pixels.shape[-1]
    if present == channels:
        return pixels
    if (present, channels) == (1, 3):
        return np.repeat(pixels, 3, axis=-1)
    if (present, channels) == (3, 1):
        rows = Image.fromarray(pixels.reshape(-1, *pixels.shape[-2:]))
        return np.asarray(rows.convert("L")).reshape(*pixels.shape[:-1], 1)
    raise UserError(f"Cannot turn {present} channels into {channels}: images have 1 or 3.")
