"""Whatever Python calls an image, as the pixels that its file would give."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from app.keywords import converted
from pipelines.errors import UserError
from pipelines.images import UnreadableImageError, decode, with_channels
from pipelines.images.flatten import flatten
from pipelines.images.profiles import conversion
from pipelines.images.ranges import factor_to_8_bits, in_8_bits
from pipelines.listing import files_below, is_image

_CHANNELS = (1, 2, 3, 4)
"""Grey or colour, with or without alpha."""


def each_image(images: Any, channels: int) -> Iterator[Any]:
    """The images that an argument holds, one at a time. A folder gives its files."""
    if hasattr(images, "__array__") and not isinstance(images, Image.Image):
        array = np.asarray(images)
        if array.dtype.kind in "buif" and array.ndim > 1:
            yield from _in_array(array, channels)
            return
    is_one = isinstance(images, str | bytes | os.PathLike) or not isinstance(images, Iterable)
    for image in [images] if is_one else images:
        if not isinstance(image, str | os.PathLike):
            yield image
        elif not os.path.isdir(path := converted("a path", image, Path)):  # noqa: PTH112
            yield path
        elif names := [name for name in files_below(path) if is_image(name)]:
            yield from (path / name for name in names)
        else:
            raise UserError(f"The folder {path} holds no images.")


def pixels_of(image: Any, channels: int) -> np.ndarray:
    """As a viewer shows it: uint8 (height, width, channels). It shares no memory with `image`."""
    if isinstance(image, Path | bytes):
        return decode(image, channels)
    if not isinstance(image, Image.Image):
        if not hasattr(image, "__array__"):
            kind = type(image).__name__
            raise UnreadableImageError(f"it is a {kind}; give a path, a PIL image or an array")
        image = _as_picture(np.asarray(image))
    if not (image.width and image.height):
        raise UnreadableImageError("it is empty")
    try:
        image.load()  # which turns a TIFF or HEIC upright, and so may change its size
        return with_channels(flatten(image, conversion(image, b"")), channels)
    except (UnreadableImageError, MemoryError):
        raise
    except Exception as error:  # Pillow reports damage through many exception types.
        reason = str(error) or "its file was closed before it was read"
        raise UnreadableImageError(reason) from error


def _in_array(array: np.ndarray, channels: int) -> Iterator[np.ndarray]:
    """One image, or a batch. A batch has one range, so its dark images are read as dark."""
    is_one = array.ndim == 2 or (
        array.ndim == 3 and (array.shape[-1] in _CHANNELS or len(array) == channels)
    )
    if is_one:
        yield array
    elif array.size:
        try:
            factor = _factor_to_8_bits(array)
        except UnreadableImageError as error:
            raise UserError(f"Cannot classify the array: {error}.") from error
        yield from (in_8_bits(image, factor) for image in array)


def _as_picture(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[-1] not in _CHANNELS and len(array) in (1, 3):
        array = np.moveaxis(array, 0, -1)
    if not (array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _CHANNELS))):
        raise UnreadableImageError(
            f"its shape is {array.shape}; give (height, width) or (height, width, channels)"
        )
    pixels = in_8_bits(array, _factor_to_8_bits(array))
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _factor_to_8_bits(array: np.ndarray) -> float:
    if array.dtype == np.uint8:
        return 1
    if array.dtype.kind not in "buif":
        raise UnreadableImageError(f"it holds {array.dtype}, not pixels")
    low, high = float(array.min()), float(array.max())
    if factor := factor_to_8_bits(array.dtype, low, high):
        return factor
    raise UnreadableImageError(
        f"its pixels run from {low:g} to {high:g}; give uint8, or floats from 0 to 1, without "
        "normalising them"
    )
