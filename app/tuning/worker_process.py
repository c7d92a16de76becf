"""A worker's process. The pool starts `run` with the arguments POOL_PID CHECKPOINTS DATA."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from app.tuning.pool import READY, RECYCLED, REFUSED, SEARCH_OVER
from scaleproof.errors import UserError
from scaleproof.notes import notes_shown
from scaleproof.tensorflow_setup import load_tensorflow


def main(pool: str, checkpoints: str, data: str) -> int:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the pool too, which decides
    threading.Thread(target=_end_with, args=(int(pool),), daemon=True).start()
    to_pool = os.dup(1)
    os.dup2(2, 1)  # whatever libraries print goes to the log
    load_tensorflow()
    from app.tuning.worker import work

    try:
        with notes_shown():
            is_over = work(Path(checkpoints), data, lambda: os.write(to_pool, READY.encode()))
    except (UserError, OSError) as error:
        os.write(to_pool, str(error).encode(errors="backslashreplace")[:4000])
        return REFUSED
    return SEARCH_OVER if is_over else RECYCLED


def _end_with(pid: int) -> None:
    """By polling: on Windows, a thread that waits on a pipe can hang NumPy's import."""
    with suppress(psutil.NoSuchProcess):
        pool = psutil.Process(pid)
        while pool.is_running() and pool.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.1)
    os._exit(1)


def run() -> None:
    os._exit(main(*sys.argv[1:]))  # TensorFlow takes a second to unload
