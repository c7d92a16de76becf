"""Who may use the server. Both checks come before any of a request's body is read."""

import ipaddress
import secrets
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from app.serving.responses import error_response

_OPEN_PATHS = ("/", "/healthz", "/readyz")


class RequireKey:
    """Guards every path but the page and the probes."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app = app
        self._key = key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["path"] not in _OPEN_PATHS and not self._has_key(dict(scope["headers"])):
            app = error_response("Send the server's API key as `Authorization: Bearer KEY`.", 401)
        await app(scope, receive, send)

    def _has_key(self, headers: dict[bytes, bytes]) -> bool:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        offered = token.strip() if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")
        return secrets.compare_digest(offered, self._key)


class RefuseOtherSites:
    """Keeps web pages from using a server that has no key.

    A page can post to the server, which shows in `Origin`, or point its own site's name at the
    server's address, which shows in `Host`. Browsers always send these, so a request without them
    passes. Starlette's `TrustedHostMiddleware` reads no `Origin`, and would refuse the address,
    unknown in advance, by which a container is reached.
    """

    def __init__(self, app: ASGIApp, host: str, allowed_hosts: Sequence[str]) -> None:
        self._app = app
        self._names = ("localhost", "*.localhost", host, *allowed_hosts)
        # A proxy may rewrite `Host`, so that the page's own calls differ from it.
        self._origins = [name for name in allowed_hosts if name != "*"]
        self._only_loopback = host == "localhost" or _is_address(host, only_loopback=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        host, origin = (headers.get(key, b"").decode("latin-1") for key in (b"host", b"origin"))
        app = self._app
        if host and not self._is_own_host(host):
            app = _refusal(f"to the host {host[:100]}")
        elif origin and not self._is_own_origin(origin, host):
            app = _refusal(f"requests from a page at {origin[:100]}")
        await app(scope, receive, send)

    def _is_own_host(self, host: str) -> bool:
        name = _host_name(f"//{host}")
        return _is_address(name, self._only_loopback) or _matches(name, self._names)

    def _is_own_origin(self, origin: str, host: str) -> bool:
        is_same = origin.lower() in (f"http://{host.lower()}", f"https://{host.lower()}")
        return is_same or _matches(_host_name(origin), self._origins)


def _host_name(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").removesuffix(".")
    except ValueError:
        return ""


@lru_cache
def _is_address(name: str, only_loopback: bool) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback or not only_loopback
    except ValueError:
        return False


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern.lower()) for pattern in patterns)


def _refusal(what: str) -> ASGIApp:
    advice = "If that name is yours, start the server with --allowed-hosts NAME."
    return error_response(f"This server does not answer {what}. {advice}", 403)
