"""Running the application on uvicorn."""

import logging
import socket

import uvicorn

from app.serving import limits
from app.serving.connections import Connection, reserve_open_files
from app.serving.repository import Repository
from app.serving.routes import create_app
from app.serving.settings import ServerSettings
from scaleproof.errors import UserError

_SHUTDOWN_SECONDS = 2 * limits.BODY_SECONDS
_log = logging.getLogger(__name__)


def serve(settings: ServerSettings, listener: socket.socket) -> None:
    """Warm the models, then answer until SIGTERM or Ctrl-C, and finish the open requests."""
    Connection.capacity = reserve_open_files()
    repository = Repository(settings.folder, settings.keep_versions)
    config = uvicorn.Config(
        create_app(repository, settings),
        http=Connection,
        ws="none",
        lifespan="off",
        proxy_headers=False,
        access_log=False,
        log_level="warning",
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    repository.refresh()
    if repository.models and not repository.latest():
        raise UserError(
            f"No export in {settings.folder} loads, for the reasons above. "
            "Export a run there again, or remove the broken versions."
        )
    if not repository.models:
        _log.warning("No models in %s yet. Exports are served as they arrive.", settings.folder)
    host, port = listener.getsockname()[:2]
    _log.info("Ready at http://%s:%d/", f"[{host}]" if ":" in host else host, port)
    with repository.watching():
        uvicorn.Server(config).run([listener])
