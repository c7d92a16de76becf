"""The cache folder, its keys and its lock."""

import errno
import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import BaseFileLock, FileLock, Timeout
from platformdirs import user_cache_path

from scaleproof.errors import UserError

LOCK = ".lock"

_log = logging.getLogger(__name__)


def cache_path() -> Path:
    """`SCALEPROOF_CACHE`, or the user's cache folder."""
    root = Path(os.environ.get("SCALEPROOF_CACHE") or user_cache_path("scaleproof"))
    return root.expanduser().absolute()


def cache_root() -> Path:
    """`cache_path`, which exists on return."""
    with writing_to(root := cache_path()):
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
def unless_read_only() -> Iterator[None]:
    """Leave the block at a write that is not allowed. A full disk is still an error."""
    try:
        yield
    except OSError as error:
        if not isinstance(error, PermissionError) and error.errno != errno.EROFS:
            raise


def scratch_file() -> IO[bytes]:
    """An unnamed temporary file, in the cache if possible: the system's folder may be in RAM."""
    with writing_to(root := cache_root()):
        with unless_read_only():
            return tempfile.TemporaryFile(dir=root)
        return tempfile.TemporaryFile()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the write lock of a cache folder. The system frees a killed process's lock.

    A read-only folder is entered without the lock, so that only a write fails.
    """
    with writing_to(folder):
        lock = FileLock(folder / LOCK)
        try:
            # Until the lock is held, `cache --clear` may delete the folder.
            for _ in range(10):
                with suppress(FileNotFoundError, FileExistsError):
                    _enter(folder, lock)
                    break
            else:
                _enter(folder, lock)
            yield
        finally:
            lock.release()


def _enter(folder: Path, lock: BaseFileLock) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with unless_read_only():
        try:
            lock.acquire(timeout=2)
        except Timeout:
            _log.info("Waiting for another process that is writing to %s", folder)
            lock.acquire()
        for partial_file in folder.glob(".partial-*"):
            partial_file.unlink()
