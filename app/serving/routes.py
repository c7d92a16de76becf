"""The HTTP application."""

import time
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from app.serving import answers, metrics, protocol, zoom
from app.serving.access import RefuseOtherSites, RequireKey
from app.serving.admission import Admission
from app.serving.limits import BODY_BYTES, RequestError
from app.serving.loaded import Loaded
from app.serving.repository import Repository
from app.serving.responses import error_response, json_response
from app.serving.scheduler import Scheduler
from app.serving.settings import ServerSettings

_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "img-src data: blob:; connect-src 'self'; frame-ancestors 'none'"
)


def create_app(repository: Repository, settings: ServerSettings) -> FastAPI:
    app = FastAPI(openapi_url=None)  # Its pages of documentation would load outside scripts.
    admission = Admission(settings.queue_size)
    scheduler = Scheduler(settings.batching)
    page = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    page = page.replace("{{ BODY_BYTES }}", str(BODY_BYTES))

    async def rest_api(request: Request) -> Response:
        wanted = protocol.target(request.method, request.scope["path"])
        if not wanted.action:
            return json_response(protocol.status(wanted, repository.models.get(wanted.name, {})))
        if wanted.action == "/metadata":
            loaded = await repository.load(wanted.name, wanted.version)
            return json_response(protocol.metadata(wanted.name, loaded))
        repository.find(wanted.name, wanted.version)  # before the body is read
        started, status = time.perf_counter(), 500
        try:
            response = await predict(request, wanted)
            status = response.status_code
            return response
        except RequestError as error:
            status = error.status
            raise
        finally:
            metrics.REQUESTS.labels(wanted.name, status).inc()
            metrics.SECONDS.labels(wanted.name).observe(time.perf_counter() - started)

    async def predict(request: Request, wanted: protocol.Target) -> Response:
        async with admission.admit(request) as payload:
            loaded = await repository.load(wanted.name, wanted.version)
            columns = await answers.columns(admission, scheduler, loaded, payload)
            return json_response(protocol.predictions(columns, payload.columnar))

    # A plain route, and the first: it skips FastAPI's work on parameters, which it does not use.
    app.add_route("/v1/{rest:path}", rest_api, methods=["GET", "POST"])

    @app.get("/")
    async def show_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.api_route("/healthz", methods=["GET", "HEAD"])
    async def health() -> Response:
        return json_response({"status": "ok", "models": len(repository.latest())})

    @app.api_route("/readyz", methods=["GET", "HEAD"])
    async def readiness() -> Response:
        if not repository.latest():
            raise RequestError("No model can answer yet.", 503)
        return await health()

    @app.get("/metrics")
    async def show_metrics() -> Response:
        return Response(generate_latest(metrics.REGISTRY), media_type=CONTENT_TYPE_LATEST)

    @app.get("/models")
    async def list_models() -> Response:
        cards = [_description(name, loaded) for name, loaded in repository.latest().items()]
        return json_response({"models": cards})

    @app.post("/models/{name}/zoom")
    async def zoom_through(name: str, request: Request) -> Response:
        loaded = await repository.load(name)
        async with admission.admit(request, copies=len(zoom.SCALES)) as payload:
            if len(payload.instances) != 1:
                raise RequestError("Send one image at a time.")
            [photo] = await admission.photos(payload, loaded.predictor.input_shape[-1])
            async with admission.holding(photo):
                sweep = await zoom.sweep(scheduler, loaded, photo)
        return json_response({"model": _description(name, loaded)} | sweep)

    @app.exception_handler(RequestError)
    async def refuse(request: Request, error: RequestError) -> Response:
        return error_response(str(error), error.status)

    @app.exception_handler(HTTPException)
    async def refuse_path(request: Request, error: HTTPException) -> Response:
        return error_response(
            f"{error.detail}: {request.method} {request.url.path}", error.status_code
        )

    @app.exception_handler(Exception)
    async def fail(request: Request, error: Exception) -> Response:
        return error_response("The server failed on this request. Its log has the cause.", 500)

    if settings.key:
        app.add_middleware(RequireKey, key=settings.key)
    if settings.allowed_hosts or not settings.key:
        app.add_middleware(RefuseOtherSites, settings.host, settings.allowed_hosts)
    return app


def _description(name: str, loaded: Loaded) -> dict[str, Any]:
    return {"name": name, "version": loaded.number} | loaded.predictor.card.model_dump()
