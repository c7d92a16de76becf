"""uvicorn's fast HTTP protocol, with three of its gaps closed."""

import re

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.serving import limits

_HTTP2_OFFER = re.compile(rb"\r\nupgrade: *h2c\b", re.IGNORECASE)


class Connection(HttpToolsProtocol):
    """One client's connection. On its own, uvicorn would:

    - store a header of any length;
    - drop the body of a request that offers HTTP/2, as Java's client does by default;
    - after refusing a request that said `Connection: close`, as urllib's do, close while the body
      is still on its way, so that the client gets a broken pipe in place of the reason.
    """

    _head_bytes = 0
    _in_body = False
    _last_request = False

    def data_received(self, data: bytes) -> None:
        if not self._in_body:
            head, gap, body = data.partition(b"\r\n\r\n")
            data = _HTTP2_OFFER.sub(b"", head) + gap + body
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > limits.HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are too long.")

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._in_body = True
        self._last_request, self.cycle.keep_alive = not self.cycle.keep_alive, True

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes, self._in_body = 0, False
        super().on_message_complete()
        if self._last_request:
            self.shutdown()  # Closes now if the request has its answer, and otherwise after it.
