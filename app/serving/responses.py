"""JSON answers and errors."""

from typing import Any

import msgspec
from starlette.responses import Response

_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def json_response(content: Any, status: int = 200) -> Response:
    headers = _ERROR_HEADERS.get(status)
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def error_response(message: str, status: int) -> Response:
    return json_response({"error": message}, status)
