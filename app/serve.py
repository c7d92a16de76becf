"""`scaleproof serve`: answer HTTP requests with the exported models."""

import signal
import sys
from collections.abc import Sequence

from app.console import command, parse
from app.serving.settings import ServerSettings
from scaleproof.inference.exports import check_root


@command
def main(argv: Sequence[str] | None = None) -> None:
    settings = parse(ServerSettings, argv, prog="scaleproof serve")
    check_root(settings.folder)
    with settings.listen() as listener:
        from app.serving.server import serve

        # uvicorn passes SIGTERM on once the open requests are finished. That is a clean end.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        serve(settings, listener)


if __name__ == "__main__":
    main()
