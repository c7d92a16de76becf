"""A worker process, as `Crew` starts it: `python -m app.tuning.worker CHECKPOINTS DATA`."""

import logging
import os
import signal
import sys
import threading
from pathlib import Path

from app.tuning.crew import READY, REFUSED, SEARCH_OVER, TIRED
from pipelines.errors import UserError


def main(checkpoints: str, data: str) -> int:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the crew too, which decides
    threading.Thread(target=_end_with_the_crew, daemon=True).start()
    # Only the crew reads standard output, so whatever libraries print goes to the log instead.
    to_crew = os.dup(1)
    os.dup2(2, 1)
    _log_to_standard_error()

    from app.console import load_tensorflow

    load_tensorflow()
    from app.tuning.labour import work

    try:
        is_over = work(Path(checkpoints), data or None, lambda: os.write(to_crew, READY.encode()))
    except (UserError, OSError) as error:
        os.write(to_crew, str(error).encode(errors="backslashreplace")[:4000])
        return REFUSED
    return SEARCH_OVER if is_over else TIRED


def _end_with_the_crew() -> None:
    os.read(0, 1)
    os._exit(1)


def _log_to_standard_error() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    for package in ("app", "pipelines"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.propagate, logger.handlers = False, [handler]


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # TensorFlow takes a second to unload
