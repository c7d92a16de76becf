"""The cache folder: its keys, its locks, its free space, and which files running jobs use."""

import atexit
import errno
import hashlib
import json
import logging
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

from filelock import BaseFileLock, FileLock, Timeout
from platformdirs import user_cache_path
from rich.filesize import decimal

from pipelines.portable import release_and_remove
from scaleproof.errors import UserError

LOCK, JOBS = ".lock", "jobs"
_THIS_JOB = uuid.uuid4().hex
"""This process's folder in `JOBS`. It is locked from the first use of the cache until the exit."""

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


def writable(folder: Path) -> Path:
    """That place in the cache or, if it is read-only, in a folder that goes with this process."""
    is_writable = os.access(nearest_existing(folder), os.W_OK)
    return folder if is_writable else _temporary_root() / folder.name


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if each.exists())


@cache
def _temporary_root() -> Path:
    atexit.register(shutil.rmtree, root := tempfile.mkdtemp(prefix="scaleproof-"), True)
    return Path(root)


def free_bytes(folder: Path) -> tuple[int, Path]:
    """The room for what is written to that place in the cache, and the folder that has it."""
    root = cache_root() if writable(folder) == folder else Path(tempfile.gettempdir())
    return shutil.disk_usage(root).free, root


def require_room(folder: Path, needed: int, what: str, advice: str = "") -> None:
    free, root = free_bytes(folder)
    if needed > free:
        fix = "Free some with `scaleproof cache --prune SIZE`, or set SCALEPROOF_CACHE"
        if root != cache_root():
            fix = f"The cache at {cache_root()} is read-only. Set TMPDIR or SCALEPROOF_CACHE"
        raise UserError(
            f"{what} would take {decimal(needed)}, and {root} has {decimal(free)} free. "
            f"{fix} to a larger disk.{advice}"
        )


def scratch_file() -> IO[bytes]:
    """An unnamed temporary file, in the cache if possible: the system's folder may be in RAM."""
    with writing_to(root := cache_root()):
        return tempfile.TemporaryFile(dir=root if writable(root) == root else None)


def mark_used(paths: Iterable[Path]) -> None:
    """Set their times of last use. Pruning spares all that was used since a running job began."""
    with _locked(jobs := writable(cache_root() / JOBS)):
        _begin_job(jobs / _THIS_JOB)
        for path in paths:
            with suppress(OSError):  # It may be gone, read-only or another user's.
                os.utime(path)


@cache
def _begin_job(folder: Path) -> None:
    (lock := FileLock(folder / LOCK, thread_local=False)).acquire()
    atexit.register(release_and_remove, lock)


@contextmanager
def jobs_paused() -> Iterator[float]:
    """Yield the time at which the oldest other job began. Meanwhile none can mark a file."""
    with _locked(jobs := cache_root() / JOBS) as pause:
        if not pause.is_locked:
            raise PermissionError(errno.EACCES, "It is read-only")
        starts = [float("inf")]
        for folder in {*jobs.glob("[0-9a-f]" * len(_THIS_JOB))} - {jobs / _THIS_JOB}:
            with suppress(FileNotFoundError):
                started, lock = folder.stat().st_mtime, FileLock(folder / LOCK, blocking=False)
                try:
                    lock.acquire()
                    release_and_remove(lock)  # Its process was killed.
                except (Timeout, PermissionError):
                    starts.append(started)
        yield min(starts)


@contextmanager
def one_at_a_time(work: bytes) -> Iterator[None]:
    """Wait for any other process that does the same work."""
    name = hashlib.sha256(work).hexdigest()[: len(_THIS_JOB)]
    with _locked(writable(cache_root() / JOBS) / name) as lock:
        try:
            yield
        finally:
            release_and_remove(lock)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the write lock of a cache folder, and mark the folder as used."""
    mark_used([folder])
    with _locked(folder):
        yield


@contextmanager
def _locked(folder: Path) -> Iterator[BaseFileLock]:
    """The system frees a killed process's lock.

    A read-only folder is entered without the lock, so that only a write fails.
    """
    with writing_to(folder):
        lock = FileLock(folder / LOCK)
        try:
            # Until the lock is held, another process may delete the folder.
            for _ in range(10):
                with suppress(FileNotFoundError, FileExistsError):
                    _enter(folder, lock)
                    break
            else:
                _enter(folder, lock)
            yield lock
        finally:
            lock.release()


def _enter(folder: Path, lock: BaseFileLock) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with unless_read_only():
        try:
            lock.acquire(timeout=2)
        except Timeout:
            _log.info("Waiting for another process that is writing to %s", cache_root())
            lock.acquire()
        for partial_file in folder.glob(".partial-*"):
            partial_file.unlink()
