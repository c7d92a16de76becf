"""The models being served, kept in step with their folder."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread

import numpy as np

from app.serving import metrics
from app.serving.batcher import Batcher
from app.serving.limits import RequestError
from scaleproof.errors import UserError
from scaleproof.inference import exports
from scaleproof.inference.classifier import Forward, Outputs
from scaleproof.inference.predictor import Predictor
from scaleproof.inference.session import LARGE_BATCH

_POLL_SECONDS = 1.0
_log = logging.getLogger(__name__)

Stamp = list[tuple[int, int, int]]


@dataclass(frozen=True)
class Loaded:
    """A version that is warm. A request keeps the one it started with, whatever is reloaded."""

    number: int
    predictor: Predictor
    forward: Forward
    """The predictor's, with its batches counted."""
    batcher: Batcher


@dataclass(frozen=True)
class Version:
    """What came of the last attempt to load a version's folder."""

    stamp: Stamp
    loaded: Loaded | None
    error: str = ""


class Repository:
    """Holds each model's newest versions. Names are only looked up, never joined to a path."""

    def __init__(self, root: Path, keep: int, batching: bool) -> None:
        self._root = root
        self._keep = keep
        self._batching = batching
        self.models: dict[str, dict[int, Version]] = {}
        """Newest version first. A refresh replaces it whole, so readers need no lock."""

    def find(self, name: str, number: int | None = None) -> Loaded:
        """That version, or the newest that works."""
        for version in self.models.get(name, {}).values():
            if version.loaded and number in (None, version.loaded.number):
                return version.loaded
        wanted = f"Latest({name})" if number is None else f"Specific({name}, {number})"
        raise RequestError(f"Servable not found for request: {wanted}", 404)

    def latest(self) -> dict[str, Loaded]:
        """The newest version that works, for each model that has one."""
        return {
            name: working[0]
            for name, versions in self.models.items()
            if (working := [version.loaded for version in versions.values() if version.loaded])
        }

    def refresh(self) -> None:
        """Load what is new or changed, and drop what is gone."""
        before = self.latest()
        on_disk = exports.models(self._root)
        self.models = {name: self._refreshed(name, found) for name, found in on_disk.items()}
        after = self.latest()
        for name in before.keys() - after.keys():
            metrics.LATEST_VERSION.remove(name)
            _log.info("No longer serving %s.", name)
        for name, loaded in after.items():
            if loaded is not before.get(name):
                metrics.LATEST_VERSION.labels(name).set(loaded.number)
                _log.info("Serving %s, version %d.", name, loaded.number)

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

    def _refreshed(self, name: str, folders: dict[int, Path]) -> dict[int, Version]:
        known = self.models.get(name, {})
        versions: dict[int, Version] = {}
        working = 0
        for number, folder in reversed(folders.items()):
            if working == self._keep:
                break
            versions[number] = self._version(name, number, folder, known.get(number))
            working += versions[number].loaded is not None
        if not working:  # The old version outlives its folder until a new one works.
            versions |= {number: old for number, old in known.items() if old.loaded}
        return dict(sorted(versions.items(), reverse=True))

    def _version(self, name: str, number: int, folder: Path, old: Version | None) -> Version:
        stamp = _stamp(folder)
        if old and old.stamp == stamp:
            return old
        try:
            return Version(stamp, self._load(name, number, folder))
        except Exception as error:  # No folder, however odd, may stop the others being served.
            metrics.LOAD_FAILURES.labels(name).inc()
            _log.warning("Version %d of %s did not load. %s", number, name, error)
            return Version(stamp, old.loaded if old else None, str(error))

    def _load(self, name: str, number: int, folder: Path) -> Loaded:
        predictor = Predictor(folder)
        height, width, channels = predictor.input_shape
        image = predictor.fitted(np.full((height + 1, width, channels), 128, np.uint8))
        for count in (1, min(LARGE_BATCH, predictor.batch_size)):
            warm = predictor.probabilities(np.array([image] * count))
            if warm.shape != (count, len(predictor.class_names)) or not np.isfinite(warm).all():
                raise UserError(f"{folder} does not give one finite probability for each class.")
        batch_images = metrics.BATCH_IMAGES.labels(name)

        def run(images: np.ndarray) -> Outputs:
            batch_images.observe(len(images))
            return predictor.forward(images)

        return Loaded(number, predictor, run, Batcher(run, predictor.batch_size, self._batching))


def _stamp(folder: Path) -> Stamp:
    """Changes while a version is being copied in, so a half-copied one is tried again."""
    files = [folder / "saved_model.pb", folder / exports.CARD_FILE, *folder.glob("variables/*")]
    stamp = []
    for file in sorted(files):
        with suppress(OSError):
            status = file.stat()
            stamp.append((status.st_ino, status.st_size, status.st_ctime_ns))
    return stamp
