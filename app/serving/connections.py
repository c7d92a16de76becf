"""uvicorn's fast HTTP protocol, with the limits for which it has no setting."""

import asyncio
import re
import sys
from collections.abc import Callable

from starlette.responses import PlainTextResponse
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.serving import limits

_HTTP2_OFFER = re.compile(rb"\r\nupgrade: *h2c\b", re.IGNORECASE)
_TOO_LONG = f"The request's headers are longer than {limits.HEAD_BYTES // 1024} KB."
ON_CLOSE = "scaleproof.on_close"
"""The key, in a request's state, of the set of functions to call if its connection closes."""
_SPARE_FILES = 128  # For loading models, and for connections that are being opened or closed.


def reserve_open_files() -> int:
    """Raise the process's limit on open files, and return how many connections it allows."""
    if sys.platform == "win32":  # Sockets do not count as files there.
        return limits.CONNECTIONS
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = min(limits.CONNECTIONS + _SPARE_FILES, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, files), hard))
    return max(files - _SPARE_FILES, files // 2)


class Connection(HttpToolsProtocol):
    """One client's connection. On its own, uvicorn would:

    - wait for ever on a client that stalls, until no file is left for the next client;
    - store a header of any length;
    - drop the body of a request that offers HTTP/2, as Java's client does by default;
    - after refusing a request that said `Connection: close`, as urllib's do, close while the body
      is still on its way, so that the client gets a broken pipe in place of the reason;
    - report a hang-up only to a task that waits for it, which costs a small model 8% of its speed.

    Its h11 protocol waits for ever too, and takes nearly three times the CPU time.
    """

    capacity = limits.CONNECTIONS
    _head_bytes = 0
    _in_body = False
    _last_request = False
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._on_close: set[Callable[[], None]] = set()
        self._heard_at = self.loop.time()
        self._allow(limits.HEAD_SECONDS)
        if len(self.connections) > self.capacity:
            waiting = (c for c in self.connections if isinstance(c, Connection) and c._is_waiting())
            min(waiting, key=lambda connection: connection._heard_at)._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        super().connection_lost(exc)
        for function in self._on_close:
            function()

    def data_received(self, data: bytes) -> None:
        self._heard_at = self.loop.time()
        if not self._in_body:
            head, gap, body = data.partition(b"\r\n\r\n")
            data = _HTTP2_OFFER.sub(b"", head) + gap + body
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > limits.HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(_TOO_LONG)

    def on_headers_complete(self) -> None:
        # `data_received` stops headers that have no end. These may have come in one piece.
        size = len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)
        too_long = size > limits.HEAD_BYTES
        self.app = PlainTextResponse(_TOO_LONG, 400) if too_long else self.config.loaded_app
        self.scope["state"][ON_CLOSE] = self._on_close
        super().on_headers_complete()
        self._head_bytes, self._in_body = 0, True
        self._last_request, self.cycle.keep_alive = not self.cycle.keep_alive, True
        self._allow(limits.BODY_SECONDS + 1)  # The application's own 408 comes first.

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes, self._in_body = 0, False
        super().on_message_complete()
        if not self.pipeline:  # A large body pauses the reading, which would hide a hang-up.
            self.flow.resume_reading()
        if self._last_request:
            self.shutdown()  # Closes now if the request has its answer, and otherwise after it.

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if not self._in_body:  # The rest of a refused body keeps the time that it had.
            unsent = self.transport.get_write_buffer_size()
            self._allow(limits.BODY_SECONDS if unsent else limits.HEAD_SECONDS)

    def _is_waiting(self) -> bool:
        """Whether it is the client's turn, to send a request or to read an answer."""
        cycle = self.cycle
        return not cycle or cycle.more_body or cycle.response_complete or self.flow.write_paused

    def _allow(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(seconds, self._time_out)

    def _time_out(self) -> None:
        if self._is_waiting():
            self._drop()
        else:
            self._allow(limits.BODY_SECONDS)

    def _drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()  # `close` would wait for the client to read what is unsent.
