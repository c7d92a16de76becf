"""From an HTTP request to images at a model's input size, in bounded memory.

Open requests hold only their bodies and their fitted images, and both are counted. Full-size
pixels exist only inside a worker thread, and large ones only inside a single thread, so that they
neither add up nor hold back ordinary requests.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from itertools import islice
from typing import TypeVar

import numpy as np
from starlette.requests import Request

from app.serving import limits, metrics, objects, payloads
from app.serving.bodies import BodyQueue, unzipped
from app.serving.limits import MEGABYTE, Allowance, RequestError
from app.serving.payloads import Instance, Payload
from app.serving.repository import Loaded
from scaleproof.boxes import Corners, listed_boxes
from scaleproof.images import ImageTooLargeError, UnreadableImageError, decode, pixel_count
from scaleproof.inference.classifier import Classifier, Outputs, joined
from scaleproof.inference.objects import with_objects

Result = TypeVar("Result")

_INLINE_BYTES = 64 * 1024  # Reading less than this costs less than a trip to a thread.
_HEAVY_BYTES = 8 * MEGABYTE
_HEAVY_PIXELS = 25_000_000
SCAN_COST = 5
"""A pixel that is scanned counts as this many, since a scan takes far longer than decoding."""


class Admission:
    def __init__(self, queue_size: int) -> None:
        self._bytes = BodyQueue(limits.QUEUED_BYTES)
        self._images = Allowance(queue_size)
        self._light = ThreadPoolExecutor(min(os.cpu_count() or 1, 4), "decode")
        self._heavy = ThreadPoolExecutor(1, "decode-large")
        metrics.QUEUED_BYTES.set_function(lambda: self._bytes.used)
        metrics.QUEUED_IMAGES.set_function(lambda: self._images.used)

    @asynccontextmanager
    async def admit(self, request: Request, copies: int = 1) -> AsyncIterator[Payload]:
        """Read the request, and hold room for `copies` of each image until the block ends."""
        body = await self._bytes.receive(request)
        size, count = len(body), 0
        try:
            # Only a whole body is unzipped: a few stalled kilobytes could otherwise fill the queue.
            if "gzip" in request.headers.get("content-encoding", "").lower():
                body = await self._unzipped(body)
                self._bytes.take(len(body) - size)
                size = len(body)
            content_type = request.headers.get("content-type", "")
            if size <= _INLINE_BYTES:
                payload = payloads.parse(body, content_type)
            else:
                payload = await self._work(size > _HEAVY_BYTES, payloads.parse, body, content_type)
            del body
            wanted = max(copies * len(payload.instances), sum(map(len, payload.boxes or ())))
            self._images.take(wanted)
            count = wanted
            yield payload
        finally:
            self._bytes.give_back(size)
            self._images.give_back(count)

    async def outputs(
        self, instances: list[Instance], loaded: Loaded, min_probability: float | None = None
    ) -> Outputs:
        """The model's answers. One that reads original pixels runs where they are decoded."""
        model = loaded.predictor
        if all(getattr(instance, "shape", None) == model.input_shape for instance in instances):
            outputs = await loaded.batcher.run(np.array(instances))
            shapes = [model.input_shape] * len(instances)
            return with_objects(model, outputs, shapes, min_probability)
        channels = model.input_shape[-1]
        if not model.reads_originals:
            fitted = await self.convert(instances, channels, model.fitted)
            return await loaded.batcher.run(np.array(fitted))

        def answer(pixels: np.ndarray) -> Outputs:
            outputs = loaded.forward(model.fitted(pixels)[None])
            return with_objects(model, outputs, [pixels.shape], min_probability)

        return joined(
            await self.convert(instances, channels, answer, SCAN_COST if model.scans else 1)
        )

    async def given_objects(
        self, instances: list[Instance], boxes: list[list[Corners]], model: Classifier
    ) -> list[objects.Answer]:
        """Each image's given boxes, classified where it is decoded."""
        given = iter(listed_boxes(boxes))
        by_image = (list(islice(given, len(own))) for own in boxes)

        def answer(pixels: np.ndarray) -> objects.Answer:
            return objects.given_objects(model, pixels, next(by_image))

        cost = max(1, *map(len, boxes))  # Each box may be as large as its photo.
        return await self.convert(instances, model.input_shape[-1], answer, cost)

    async def convert(
        self,
        instances: list[Instance],
        channels: int,
        shrink: Callable[[np.ndarray], Result],
        cost: int = 1,
    ) -> list[Result]:
        """Decode the instances one by one, and keep only what `shrink` makes of each."""

        def if_light() -> list[Result] | None:
            heavy = cost * _checked_pixel_count(instances, channels) > _HEAVY_PIXELS
            return None if heavy else _shrunk(instances, channels, shrink)

        if (images := await self._work(False, if_light)) is not None:
            return images
        return await self._work(True, _shrunk, instances, channels, shrink)

    async def _work(self, heavy: bool, function: Callable[..., Result], *args: object) -> Result:
        threads = self._heavy if heavy else self._light
        return await asyncio.get_running_loop().run_in_executor(threads, function, *args)

    async def _unzipped(self, body: bytes) -> bytes:
        content = await self._work(False, unzipped, body, _HEAVY_BYTES)
        if content is None:
            content = await self._work(True, unzipped, body, limits.BODY_BYTES)
        return content or b""


@contextmanager
def _naming_image(index: int) -> Iterator[None]:
    try:
        yield
    except UnreadableImageError as error:
        status = 413 if isinstance(error, ImageTooLargeError) else 400
        raise RequestError(f"Image {index} cannot be read: {error}.", status) from None


def _checked_pixel_count(instances: list[Instance], channels: int) -> int:
    """Check sizes and channels from the headers, before anything is decoded."""
    total = 0
    for index, instance in enumerate(instances):
        if isinstance(instance, bytes):
            with _naming_image(index):
                total += pixel_count(instance)
        elif instance.shape[-1] == channels:
            total += instance.size // channels
        else:
            raise RequestError(
                f"Image {index} has the shape {list(instance.shape)}, and the model takes "
                f"[height, width, {channels}]. Image files are converted; pixels are not."
            )
    if total > limits.PIXELS_PER_REQUEST:
        raise RequestError(
            f"A request may hold {limits.PIXELS_PER_REQUEST // 10**6:,} megapixels in all. "
            "Send these images in several.",
            413,
        )
    return total


def _shrunk(
    instances: list[Instance], channels: int, shrink: Callable[[np.ndarray], Result]
) -> list[Result]:
    def one(index: int, instance: Instance) -> Result:
        with _naming_image(index):
            pixels = decode(instance, channels) if isinstance(instance, bytes) else instance
            if max(pixels.shape) > limits.IMAGE_SIDE:
                raise ImageTooLargeError(f"a side is longer than {limits.IMAGE_SIDE:,} pixels")
        return shrink(pixels)

    return [one(index, instance) for index, instance in enumerate(instances)]
