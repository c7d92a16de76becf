"""Receiving request bodies, so that a client that stalls cannot keep others out."""

import asyncio
import time
import zlib

from starlette.requests import ClientDisconnect, Request

from app.serving import limits
from app.serving.limits import MEGABYTE, Allowance, RequestError

# A body has stalled when this many bytes take longer than this.
_STEP_BYTES = 64 * 1024
_STEP_SECONDS = 1


class _Upload:
    def __init__(self) -> None:
        self.body = bytearray()
        self.timeout = asyncio.timeout(limits.BODY_SECONDS)
        self._stepped_at = time.monotonic()

    def add(self, chunk: bytes) -> None:
        if len(self.body) % _STEP_BYTES + len(chunk) >= _STEP_BYTES:
            self._stepped_at = time.monotonic()
        self.body += chunk

    def has_stalled(self) -> bool:
        return time.monotonic() - self._stepped_at > _STEP_SECONDS


class BodyQueue(Allowance):
    """The bytes that open requests hold. When it is full, stalled bodies give way."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._arriving: set[_Upload] = set()

    async def receive(self, request: Request) -> bytes:
        """The body as it was sent, counted as it arrives. The caller gives its length back."""
        _check_size(int(request.headers.get("content-length", 0)))
        upload = _Upload()
        try:
            async with upload.timeout:
                self._arriving.add(upload)
                async for chunk in request.stream():
                    if upload not in self._arriving:  # It gave way just as this chunk came.
                        raise TimeoutError
                    _check_size(len(upload.body) + len(chunk))
                    self.take(len(chunk), sparing=upload)
                    upload.add(chunk)
        except BaseException as error:
            self.give_back(len(upload.body))
            if isinstance(error, ClientDisconnect):
                raise RequestError("The connection closed before the body ended.") from None
            if isinstance(error, TimeoutError):
                slow = f"took more than {limits.BODY_SECONDS} s"
                reason = slow if upload in self._arriving else "stalled while the queue was full"
                raise RequestError(f"The body {reason}.", 408) from None
            raise
        finally:
            self._arriving.discard(upload)
        return bytes(upload.body)

    def take(self, amount: int, sparing: _Upload | None = None) -> None:
        while not self.fits(amount) and (stalled := self._largest_stalled(sparing)):
            self._arriving.remove(stalled)
            self.give_back(len(stalled.body))
            stalled.body.clear()
            if not stalled.timeout.expired():
                stalled.timeout.reschedule(0)
        super().take(amount)

    def _largest_stalled(self, sparing: _Upload | None) -> _Upload | None:
        stalled = (each for each in self._arriving - {sparing} if each.body and each.has_stalled())
        return max(stalled, key=lambda upload: len(upload.body), default=None)


def unzipped(body: bytes, most: int) -> bytes | None:
    """A gzip body's content, or None if that is longer than `most` bytes."""
    unzip = zlib.decompressobj(wbits=31)
    try:
        content = unzip.decompress(body, most + 1)
    except zlib.error as error:
        raise RequestError(f"The body is not valid gzip: {error}") from None
    _check_size(len(content))
    if len(content) > most:
        return None
    if not unzip.eof:
        raise RequestError("The body's gzip is cut short. Send it again.")
    return content


def _check_size(size: int) -> None:
    if size > limits.BODY_BYTES:
        raise RequestError(
            f"The body is larger than {limits.BODY_BYTES // MEGABYTE} MB. "
            "Send fewer or smaller images, as files rather than pixels.",
            413,
        )
