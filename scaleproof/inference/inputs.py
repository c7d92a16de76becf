"""Paths, folders, bytes, PIL images and arrays, each read as its file would be."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from scaleproof.errors import UserError
from scaleproof.images import ImageData, UnreadableImageError, undamaged
from scaleproof.images.files import OpenedImage
from scaleproof.images.ranges import FROM_16_BITS, factor_to_8_bits, in_8_bits
from scaleproof.listing import files_below, is_image
from scaleproof.videos import frame_path, is_video, video_reader, without_time
from scaleproof.wording import counted

Stamp = tuple[int, int]
"""A file's size, and the second of its last change."""
_MOST_SUFFIXES = 100
_CHANNELS = (1, 2, 3, 4)
"""Grey or colour, with or without alpha."""


def each_image(
    images: Any, channels: int, others: Counter[str], fail: Callable[[str], None]
) -> Iterator[Any]:
    """The images and videos that an argument holds. `others` counts the other files by suffix.

    A file is a `str`, since Python 3.12 never frees the parts of a `Path`.
    """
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
            yield str(path)
        else:
            yield from _in_folder(path, others, fail)


def opened(image: Any) -> ImageData:
    """One item of `each_image`. Its `pixels()` share no memory with `image`."""
    if isinstance(image, ImageData):
        return image
    if isinstance(image, str):
        return _from_file(image)
    if isinstance(image, bytes):
        return undamaged(image)
    if isinstance(image, Image.Image):
        return OpenedImage(image)
    if hasattr(image, "__array__"):
        return _from_array(np.asarray(image))
    kind = type(image).__name__
    raise UnreadableImageError(f"it is a {kind}; give a path, a PIL image or an array")


def stamp_of(path: str) -> Stamp | None:
    """None if there is no such file."""
    with suppress(OSError, ValueError):
        facts = os.stat(without_time(path)[0])  # noqa: PTH116
        return facts.st_size, int(facts.st_mtime)
    return None


def _from_file(path: str) -> ImageData:
    video, time = without_time(path)
    if time:
        return _from_array(video_reader().frame_at(video, float(time.removeprefix("#t="))))
    if is_video(path):
        raise UnreadableImageError(
            f"it is a video; give boxes for one of its frames, such as {frame_path(path, 12)}"
        )
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return undamaged(file.read())
    except OSError as error:
        raise UnreadableImageError(error.strerror) from error


def _in_folder(folder: Path, others: Counter[str], fail: Callable[[str], None]) -> Iterator[str]:
    def report(error: OSError) -> None:
        fail(f"Cannot classify {error.filename}: {error.strerror}")

    start = os.path.join(folder, "") if folder.parts else ""  # noqa: PTH118
    files = found = 0
    try:
        for name in files_below(folder, report):
            files += 1
            if is_image(name) or is_video(start + name):
                found += 1
                yield start + name
            else:
                suffix = os.path.splitext(name)[1].lower()  # noqa: PTH122
                others[suffix if suffix in others or len(others) < _MOST_SUFFIXES else "other"] += 1
    except OSError as error:
        fail(f"Cannot classify {folder}: {error}")
        return
    if not found:
        among = counted(files, "file")
        fail(f"Cannot classify {folder}: the folder holds no images or videos among its {among}")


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
