"""From an HTTP request to its checked images, for as long as its client is there.

Open requests hold their bodies, which are counted. Decoded pixels exist only during a turn, unless
boxes or views are cut from them over several turns, and those are counted too.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import TypeVar

from starlette.requests import Request

from app.serving import limits, metrics, payloads
from app.serving.bodies import BodyQueue, unzipped
from app.serving.connections import ON_CLOSE
from app.serving.limits import MEGABYTE, Allowance, RequestError
from app.serving.payloads import Payload
from app.serving.photos import Photo, PixelBudget, checked_photos

Result = TypeVar("Result")

_INLINE_BYTES = 64 * 1024  # Reading less than this costs less than a trip to a thread.
_LARGE_BYTES = 8 * MEGABYTE
_CLIENT_CLOSED = 499  # nginx's status. Only the metrics show it.


class Admission:
    def __init__(self, queue_size: int) -> None:
        self._bytes = BodyQueue(limits.QUEUED_BYTES)
        self._images = Allowance(queue_size)
        self._small_photos = PixelBudget(limits.HELD_PIXELS)
        self._large_photos = PixelBudget(0)  # one at a time
        self._small_bodies = ThreadPoolExecutor(min(os.cpu_count() or 1, 4), "parse")
        self._large_bodies = ThreadPoolExecutor(1, "parse-large")
        metrics.QUEUED_BYTES.set_function(lambda: self._bytes.used)
        metrics.QUEUED_IMAGES.set_function(lambda: self._images.used)

    @asynccontextmanager
    async def admit(self, request: Request, copies: int = 1) -> AsyncIterator[Payload]:
        """Read the request, and hold room for `copies` of each image until the block ends.

        If the client hangs up, whatever the block is waiting for is cancelled.
        """
        body = await self._bytes.receive(request)
        size, count = len(body), 0
        deadline, on_close = asyncio.timeout(None), request.scope["state"][ON_CLOSE]
        on_close.add(expire := partial(deadline.reschedule, 0))
        try:
            async with deadline:
                # Only a whole body is unzipped: a few stalled kilobytes could else fill the queue.
                if "gzip" in request.headers.get("content-encoding", "").lower():
                    body = await self._unzipped(body)
                    self._bytes.take(len(body) - size)
                    size = len(body)
                payload = await self._parsed(body, request.headers.get("content-type", ""))
                del body
                wanted = max(copies * len(payload.instances), sum(map(len, payload.boxes or ())))
                self._images.take(wanted)
                count = wanted
                yield payload
        except TimeoutError:
            if not deadline.expired():
                raise
            raise RequestError("The connection closed before the answer.", _CLIENT_CLOSED) from None
        finally:
            on_close.remove(expire)
            self._bytes.give_back(size)
            self._images.give_back(count)

    async def photos(self, payload: Payload, channels: int) -> list[Photo]:
        if any(isinstance(instance, bytes) for instance in payload.instances):
            return await self._work(False, checked_photos, payload.instances, channels)
        return checked_photos(payload.instances, channels)

    def holding(self, photo: Photo) -> AbstractAsyncContextManager[None]:
        """Wait for room to keep this photo decoded until the block ends."""
        is_large = photo.pixel_count > limits.LARGE_PIXELS
        return (self._large_photos if is_large else self._small_photos).holding(photo.pixel_count)

    async def _parsed(self, body: bytes, content_type: str) -> Payload:
        if len(body) <= _INLINE_BYTES:
            return payloads.parse(body, content_type)
        return await self._work(len(body) > _LARGE_BYTES, payloads.parse, body, content_type)

    async def _unzipped(self, body: bytes) -> bytes:
        content = await self._work(False, unzipped, body, _LARGE_BYTES)
        if content is None:
            content = await self._work(True, unzipped, body, limits.BODY_BYTES)
        return content or b""

    async def _work(self, large: bool, function: Callable[..., Result], *args: object) -> Result:
        threads = self._large_bodies if large else self._small_bodies
        return await asyncio.get_running_loop().run_in_executor(threads, function, *args)
