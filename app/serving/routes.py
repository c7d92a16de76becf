"""The HTTP application."""

import secrets
import time
from importlib.resources import files
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from app.serving import metrics, protocol, zoom
from app.serving.admission import Admission
from app.serving.limits import RequestError
from app.serving.repository import Loaded, Repository

_OPEN_PATHS = ("/", "/healthz")
_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "img-src data:; connect-src 'self'; frame-ancestors 'none'"
)
_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def create_app(repository: Repository, queue_size: int, api_key: str | None) -> FastAPI:
    app = FastAPI(openapi_url=None)  # Its pages of documentation would load outside scripts.
    admission = Admission(queue_size)
    page = (files("app.serving") / "page.html").read_text(encoding="utf-8")

    async def rest_api(request: Request) -> Response:
        wanted = protocol.target(request.method, request.scope["path"])
        if not wanted.action:
            return _json(protocol.status(wanted, repository.models.get(wanted.name, {})))
        loaded = repository.find(wanted.name, wanted.version)
        if wanted.action == "/metadata":
            return _json(protocol.metadata(wanted.name, loaded))
        started, status = time.perf_counter(), 500
        try:
            response = await predict(request, loaded)
            status = response.status_code
            return response
        except RequestError as error:
            status = error.status
            raise
        finally:
            metrics.REQUESTS.labels(wanted.name, status).inc()
            metrics.SECONDS.labels(wanted.name).observe(time.perf_counter() - started)

    async def predict(request: Request, loaded: Loaded) -> Response:
        async with admission.admit(request) as payload:
            protocol.check_signature(payload.signature_name)
            images = await admission.fitted(payload.instances, loaded.predictor)
            return _json(protocol.predictions(await loaded.batcher.run(images), payload.columnar))

    # A plain route, and the first: it skips FastAPI's work on parameters, which it does not use.
    app.add_route("/v1/{rest:path}", rest_api, methods=["GET", "POST"])

    @app.get("/")
    async def show_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.api_route("/healthz", methods=["GET", "HEAD"])
    async def health() -> Response:
        return _json({"status": "ok", "models": len(repository.latest())})

    @app.get("/metrics")
    async def show_metrics() -> Response:
        return Response(generate_latest(metrics.REGISTRY), media_type=CONTENT_TYPE_LATEST)

    @app.get("/models")
    async def list_models() -> Response:
        cards = [
            {"name": name, "version": loaded.number} | loaded.predictor.card.model_dump()
            for name, loaded in repository.latest().items()
        ]
        return _json({"models": cards})

    @app.post("/models/{name}/zoom")
    async def zoom_through(name: str, request: Request) -> Response:
        return _json(await zoom.sweep(request, admission, repository.find(name)))

    @app.exception_handler(RequestError)
    async def refuse(request: Request, error: RequestError) -> Response:
        return _error(str(error), error.status)

    @app.exception_handler(HTTPException)
    async def refuse_path(request: Request, error: HTTPException) -> Response:
        return _error(f"{error.detail}: {request.method} {request.url.path}", error.status_code)

    @app.exception_handler(Exception)
    async def fail(request: Request, error: Exception) -> Response:
        return _error("The server failed on this request. Its log has the cause.", 500)

    if api_key:
        app.add_middleware(_RequireKey, key=api_key)
    return app


class _RequireKey:
    """Guards every path but the open ones, before any of the body is read."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app = app
        self._key = key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in _OPEN_PATHS or self._has_key(dict(scope["headers"])):
            await self._app(scope, receive, send)
        else:
            refusal = _error("Send the server's API key as `Authorization: Bearer KEY`.", 401)
            await refusal(scope, receive, send)

    def _has_key(self, headers: dict[bytes, bytes]) -> bool:
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        offered = token.strip() if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")
        return secrets.compare_digest(offered, self._key)


def _json(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def _error(message: str, status: int) -> Response:
    return _json({"error": message}, status, _ERROR_HEADERS.get(status))
