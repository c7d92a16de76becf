"""The models being served, kept in step with their folder."""

import asyncio
import ctypes
import gc
import logging
import platform
import time
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event, Thread

from app.serving import metrics
from app.serving.limits import RequestError
from app.serving.loaded import Loaded
from scaleproof.inference import exports

IDLE_SECONDS = 60
OLDER_LOADED = 2
"""Of a model's older versions, at most this many stay loaded, and only while they are in use."""
_POLL_SECONDS = 1.0
_USES_GLIBC = platform.libc_ver()[0] == "glibc"
_log = logging.getLogger(__name__)

Stamp = list[tuple[int, int, int]]


@dataclass(frozen=True)
class Version:
    """A version's folder, and what came of any attempt to load it."""

    name: str
    number: int
    folder: Path
    stamp: Stamp
    loaded: Loaded | None = None
    error: str | None = None

    @property
    def is_available(self) -> bool:
        return bool(self.loaded) or self.error is None


Versions = dict[int, Version]
"""Newest first."""


class Repository:
    """Keeps each model's newest versions loaded, and loads an older one when it is asked for.

    Names are only looked up, never joined to a path.
    """

    def __init__(self, root: Path, keep: int) -> None:
        self._root = root
        self._keep = keep
        self._loader = ThreadPoolExecutor(1, "load")
        self._has_garbage = Event()
        self.models: dict[str, Versions] = {}
        """Only the loader's thread changes it, by replacing it whole, so readers need no lock."""

    def find(self, name: str, number: int | None = None) -> Version:
        """That version, or the newest that works."""
        for version in self.models.get(name, {}).values():
            if version.is_available and number in (None, version.number):
                return version
        raise _not_found(name, number)

    async def load(self, name: str, number: int | None = None) -> Loaded:
        """The same in memory."""
        if not (loaded := self.find(name, number).loaded):
            return await asyncio.wrap_future(self._loader.submit(self._load_older, name, number))
        if number is not None:
            loaded.asked_at = time.monotonic()
        return loaded

    def latest(self) -> dict[str, Loaded]:
        """The newest version that works, for each model that has one."""
        return {
            name: working[0]
            for name, versions in self.models.items()
            if (working := [version.loaded for version in versions.values() if version.loaded])
        }

    def refresh(self) -> None:
        """Load what is new or changed, drop what is gone or idle, and return free memory."""
        self._loader.submit(self._refresh).result()
        if self._has_garbage.is_set():
            self._has_garbage.clear()
            _collect_garbage()
        if _USES_GLIBC:  # It keeps what a thread has freed, such as a large photo's pixels.
            ctypes.CDLL(None).malloc_trim(0)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Refresh every second while the block runs."""
        stop = Event()

        def watch() -> None:
            while not stop.wait(_POLL_SECONDS):
                # If the folder cannot be read for a moment, what is loaded goes on serving.
                with suppress(OSError):
                    self.refresh()

        thread = Thread(target=watch, name="watch")
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _refresh(self) -> None:
        before = self.latest()
        on_disk = exports.models(self._root)
        self._publish({name: self._refreshed(name, found) for name, found in on_disk.items()})
        after = self.latest()
        for name in before.keys() - after.keys():
            metrics.LATEST_VERSION.remove(name)
            _log.info("No longer serving %s.", name)
        for name, loaded in after.items():
            if loaded is not before.get(name):
                metrics.LATEST_VERSION.labels(name).set(loaded.number)
                _log.info("Serving %s, version %d.", name, loaded.number)

    def _refreshed(self, name: str, folders: dict[int, Path]) -> Versions:
        known = self.models.get(name, {})
        versions: Versions = {}
        working = 0
        for number, folder in reversed(folders.items()):
            old, found = known.get(number), Version(name, number, folder, _stamp(folder))
            version = old if old and old.stamp == found.stamp else found
            if working < self._keep and version.is_available and not version.loaded:
                version = self._loaded(version)
                if old and not version.loaded:  # It is being overwritten.
                    version = replace(version, loaded=old.loaded)
            versions[number] = version
            working += bool(version.loaded)
        if not working:  # The old version outlives its folder until a new one works.
            versions |= {number: old for number, old in known.items() if old.loaded}
        return dict(sorted(versions.items(), reverse=True))

    def _load_older(self, name: str, number: int | None) -> Loaded:
        version = self.find(name, number)
        if not version.loaded:  # Another request may have had it loaded by now.
            version = self._loaded(version)
        if version.loaded:
            version.loaded.asked_at = time.monotonic()
        self._publish(self.models | {name: self.models[name] | {version.number: version}})
        if not version.loaded:
            raise _not_found(name, number)
        return version.loaded

    def _loaded(self, version: Version) -> Version:
        try:
            loaded = Loaded(version.name, version.number, version.folder)
        except Exception as error:  # No folder, however odd, may stop the others being served.
            metrics.LOAD_FAILURES.labels(version.name).inc()
            _log.warning("Version %d of %s did not load. %s", version.number, version.name, error)
            return replace(version, error=str(error))
        finally:
            self._has_garbage.set()
        weakref.finalize(loaded, self._has_garbage.set)
        return replace(version, loaded=loaded)

    def _publish(self, models: dict[str, Versions]) -> None:
        self.models = {name: self._without_idle(versions) for name, versions in models.items()}
        metrics.LOADED_VERSIONS.set(
            sum(bool(each.loaded) for own in self.models.values() for each in own.values())
        )

    def _without_idle(self, versions: Versions) -> Versions:
        older = [version.loaded for version in versions.values() if version.loaded][self._keep :]
        older.sort(key=lambda loaded: loaded.asked_at, reverse=True)
        return versions | {
            loaded.number: replace(versions[loaded.number], loaded=None)
            for rank, loaded in enumerate(older)
            if rank >= OLDER_LOADED or time.monotonic() - loaded.asked_at > IDLE_SECONDS
        }


def _not_found(name: str, number: int | None) -> RequestError:
    wanted = f"Latest({name})" if number is None else f"Specific({name}, {number})"
    return RequestError(f"Servable not found for request: {wanted}", 404)


def _stamp(folder: Path) -> Stamp:
    """Changes while a version is being copied in, so a half-copied one is tried again."""
    names = (exports.SAVED_MODEL_FILE, exports.ONNX_FILE, exports.CARD_FILE)
    stamp = []
    for file in sorted([*(folder / name for name in names), *folder.glob("variables/*")]):
        with suppress(OSError):
            status = file.stat()
            stamp.append((status.st_ino, status.st_size, status.st_ctime_ns))
    return stamp


def _collect_garbage() -> None:
    """Free what loading or dropping a version has left."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()  # Otherwise each full collection walks the libraries' objects while requests wait.
