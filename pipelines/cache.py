"""The cache folder, its keys and its lock."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from pipelines.errors import UserError

_log = logging.getLogger(__name__)


def cache_root() -> Path:
    """`SCALEPROOF_CACHE`, or the user's cache folder. It exists on return."""
    root = Path(os.environ.get("SCALEPROOF_CACHE") or user_cache_path("scaleproof"))
    root = root.expanduser().absolute()
    with writing_to(root):
        root.mkdir(parents=True, exist_ok=True)
    return root


def cache_key(*parts: object) -> str:
    """A short name that changes with any of the parts, which JSON must be able to hold."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Explain a full or read-only disk."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write to the cache at {folder}: {error.strerror or error}. "
            "Make room there, or set SCALEPROOF_CACHE to another folder."
        ) from error


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only writer in a folder of the cache. The system frees a killed process's lock."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock")
        try:
            lock.acquire(timeout=2)
        except Timeout:
            _log.info("Waiting for another process that is writing to %s", folder)
            lock.acquire()
        try:
            for left_by_a_kill in folder.glob(".partial-*"):
                left_by_a_kill.unlink()
            yield
        finally:
            lock.release()
