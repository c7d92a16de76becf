"""Paths, folders, bytes, PIL images and arrays, each read as its file would be."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from scaleproof.errors import UserError
from scaleproof.images import ImageData, UnreadableImageError, undamaged
from scaleproof.images.files import OpenedImage
from scaleproof.images.ranges import FROM_16_BITS, factor_to_8_bits, in_8_bits
from scaleproof.listing import files_below, is_image
from scaleproof.wording import counted

_CHANNELS = (1, 2, 3, 4)
"""Grey or colour, with or without alpha."""


def each_image(
    images: Any, channels: int, others: Counter[str], fail: Callable[[str], None]
) -> Iterator[Any]:
    """The images that an argument holds. `others` counts a folder's other files by suffix."""
    if hasattr(images, "__array__") and not isinstance(images, Image.Image):
        array = np.asarray(images)
        if array.dtype.kind in "buif" and array.ndim > 1:
            yield from _in_array(array, channels)
            return
    is_one = isinstance(images, str | bytes | os.PathLike) or not isinstance(images, Iterable)
    for image in [images] if is_one else images:
        if not isinstance(image, str | os.PathLike):
            yield image
        # `Path` raises on a name such as `~draft`, and on a very long one.
        elif not os.path.isdir(path := Path(os.path.expanduser(image))):  # noqa: PTH111, PTH112
            yield path
        else:
            try:
                yield from _in_folder(path, others)
            except (OSError, UserError) as error:
                fail(f"Cannot classify {path}: {error}")


def opened(image: Any) -> ImageData:
    """One item of `each_image`. Its `pixels()` share no memory with `image`."""
    if isinstance(image, ImageData):
        return image
    if isinstance(image, Path | bytes):
        return undamaged(image)
    if isinstance(image, Image.Image):
        return OpenedImage(image)
    if hasattr(image, "__array__"):
        return _from_array(np.asarray(image))
    kind = type(image).__name__
    raise UnreadableImageError(f"it is a {kind}; give a path, a PIL image or an array")


def _in_folder(folder: Path, others: Counter[str]) -> list[Path]:
    names = list(files_below(folder))
    others.update(Path(name).suffix.lower() for name in names if not is_image(name))
    if images := [folder / name for name in names if is_image(name)]:
        return images
    raise UserError(f"the folder holds no images among its {counted(len(names), 'file')}")


def _in_array(array: np.ndarray, channels: int) -> Iterator[np.ndarray | ImageData]:
    """One image, or a batch. A batch has one range, so its dark images are read as dark."""
    is_one = array.ndim == 2 or (
        array.ndim == 3 and (array.shape[-1] in _CHANNELS or len(array) == channels)
    )
    if is_one:
        yield array
    elif array.size:
        try:
            factor = _factor_to_8_bits(array)
            yield from (_from_array(image, factor) for image in array)
        except UnreadableImageError as error:
            raise UserError(f"Cannot classify the array: {error}.") from error


def _from_array(array: np.ndarray, factor: float | None = None) -> ImageData:
    if array.ndim == 3 and array.shape[-1] not in _CHANNELS and len(array) in (1, 3):
        array = np.moveaxis(array, 0, -1)
    if not (array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _CHANNELS))):
        raise UnreadableImageError(
            f"its shape is {array.shape}; give (height, width) or (height, width, channels)"
        )
    factor = factor or _factor_to_8_bits(array)
    pixels = in_8_bits(array, factor)
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    return OpenedImage(picture, is_deep=factor == FROM_16_BITS)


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
