"""The HTTP application."""

import time
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from app.serving import metrics, objects, protocol, zoom
from app.serving.access import RefuseOtherSites, RequireKey
from app.serving.admission import Admission
from app.serving.limits import BODY_BYTES, RequestError
from app.serving.repository import Loaded, Repository
from app.serving.responses import error_response, json_response
from app.serving.settings import ServerSettings

_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "img-src data: blob:; connect-src 'self'; frame-ancestors 'none'"
)


def create_app(repository: Repository, settings: ServerSettings) -> FastAPI:
    app = FastAPI(openapi_url=None)  # Its pages of documentation would load outside scripts.
    admission = Admission(settings.queue_size)
    page = (files("app.serving") / "page.html").read_text(encoding="utf-8")
    page = page.replace("{{ BODY_BYTES }}", str(BODY_BYTES))

    async def rest_api(request: Request) -> Response:
        wanted = protocol.target(request.method, request.scope["path"])
        if not wanted.action:
            return json_response(protocol.status(wanted, repository.models.get(wanted.name, {})))
        loaded = repository.find(wanted.name, wanted.version)
        if wanted.action == "/metadata":
            return json_response(protocol.metadata(wanted.name, loaded))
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
            model, images, least = loaded.predictor, payload.instances, payload.min_probability
            if least is not None and not model.detection:
                raise RequestError(
                    "'min_probability' needs a model that finds objects, and this one gives one "
                    "label an image. Leave it out, or train on boxes."
                )
            if payload.embedding:
                protocol.check_embedding(loaded, has_boxes=payload.boxes is not None)
            if payload.boxes is None:
                outputs = await admission.outputs(images, loaded, least)
                columns = protocol.columns_of(outputs, payload.embedding)
            else:
                answers = await admission.given_objects(images, payload.boxes, model)
                columns = objects.as_columns(answers)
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
        loaded = repository.find(name)
        sweep = await zoom.sweep(request, admission, loaded)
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
