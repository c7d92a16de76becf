"""A request's images: checked from their headers, and decoded only when their turn comes."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple

import numpy as np

from app.serving import limits
from app.serving.limits import RequestError
from app.serving.payloads import Instance
from scaleproof.images import ImageTooLargeError, UnreadableImageError, decode, pixel_count


class Photo(NamedTuple):
    position: int
    instance: Instance
    channels: int
    pixel_count: int

    def decoded(self) -> np.ndarray:
        with _naming_image(self.position):
            file = self.instance
            pixels = decode(file, self.channels) if isinstance(file, bytes) else file
            if max(pixels.shape) > limits.IMAGE_SIDE:
                raise ImageTooLargeError(f"a side is longer than {limits.IMAGE_SIDE:,} pixels")
        return pixels


def checked_photos(instances: list[Instance], channels: int) -> list[Photo]:
    """Check sizes and channels, before anything is decoded."""
    photos = []
    for position, instance in enumerate(instances):
        if isinstance(instance, bytes):
            with _naming_image(position):
                count = pixel_count(instance)
        elif instance.shape[-1] == channels:
            count = instance.size // channels
        else:
            raise RequestError(
                f"Image {position} has the shape {list(instance.shape)}, and the model takes "
                f"[height, width, {channels}]. Image files are converted; pixels are not."
            )
        photos.append(Photo(position, instance, channels, count))
    if sum(photo.pixel_count for photo in photos) > limits.PIXELS_PER_REQUEST:
        raise RequestError(
            f"A request may hold {limits.PIXELS_PER_REQUEST // 10**6:,} megapixels in all. "
            "Send these images in several.",
            413,
        )
    return photos


class PixelBudget:
    """Makes requests wait, in order, while too many pixels are held between turns."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held = 0
        self._front = asyncio.Lock()
        self._released = asyncio.Event()

    @asynccontextmanager
    async def holding(self, pixels: int) -> AsyncIterator[None]:
        async with self._front:
            while self._held and self._held + pixels > self._limit:
                self._released.clear()
                await self._released.wait()
            self._held += pixels
        try:
            yield
        finally:
            self._held -= pixels
            self._released.set()


@contextmanager
def _naming_image(position: int) -> Iterator[None]:
    try:
        yield
    except UnreadableImageError as error:
        status = 413 if isinstance(error, ImageTooLargeError) else 400
        raise RequestError(f"Image {position} cannot be read: {error}.", status) from None
