"""File operations that would fail on Windows in their usual form."""

import os
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock


def relative_path(path: Path, start: Path) -> str:
    """`path` as seen from `start`, with forward slashes. On another drive it stays absolute."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:
        return path.absolute().as_posix()


def release_and_remove(lock: BaseFileLock) -> None:
    """Give up a held lock and delete its file, and its folder too if that leaves it empty."""
    file = Path(lock.lock_file)
    try:
        file.unlink(missing_ok=True)  # After the release, it might be another process's lock.
    except PermissionError:  # Windows deletes no open file, so there the other order is safe.
        lock.release()
        with suppress(OSError):
            file.unlink()
    lock.release()
    with suppress(OSError):
        file.parent.rmdir()
