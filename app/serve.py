"""`scaleproof serve`: answer HTTP requests with the exported models."""

import os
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

        # TensorFlow imports Keras if it can, which takes 3 s and 160 MB. No export needs it.
        sys.modules.setdefault("keras", None)  # type: ignore[arg-type]
        # Its own allocator would keep the memory of the largest photo, and of dropped versions.
        os.environ.setdefault("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "1")
        # uvicorn passes SIGTERM on once the open requests are finished. That is a clean end.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        serve(settings, listener)


if __name__ == "__main__":
    main()
