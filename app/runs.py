"""The run folder: its paths, its manifest and who may write to it."""

import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from app import __version__
from app.recipes import Recipe
from app.recipes.settings import Precision
from pipelines.atomic import write_text
from pipelines.errors import UserError
from pipelines.settings import DataSettings, Shape

FORMAT_VERSION = 1
_MANIFEST = "recipe.json"
_LOCK = ".lock"
_SCRATCH = ".partial-*"


def _library_versions() -> dict[str, str]:
    import tensorflow  # its distribution's name differs between platforms

    others = {name: version(name) for name in ("keras", "numpy")}
    return {"scaleproof": __version__, "tensorflow": tensorflow.__version__} | others


@dataclass(frozen=True)
class ExportSettings:
    """Where a run's model goes once it is trained."""

    export: bool = True
    """Write a SavedModel when training ends."""
    name: str | None = None
    """Export as the next version of this model. The default is a new model named as the run."""
    export_to: Path = Path("saved_models")
    """Folder of exported models."""

    def absolute(self) -> Self:
        """The same target, for a resume from another working directory."""
        return replace(self, export_to=self.export_to.absolute())


@dataclass(frozen=True)
class Manifest:
    """`recipe.json`: all that is needed to repeat, resume or score a run."""

    recipe: Recipe
    data: DataSettings
    fingerprint: str
    class_names: tuple[str, ...]
    input_shape: Shape
    protocols: tuple[str, ...]
    seed: int
    published: bool
    """The data is a published set, which keeps its own splits."""
    precision: Precision = "float32"
    """Of the training steps. The saved model is always float32."""
    export: ExportSettings = ExportSettings()
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Ties an export to its run, whatever either is later called."""
    versions: dict[str, str] = field(default_factory=_library_versions)
    format_version: int = FORMAT_VERSION

    def to_json(self) -> str:
        return TypeAdapter(Manifest).dump_json(self, indent=2).decode() + "\n"

    @classmethod
    def from_json(cls, text: str) -> Self:
        return TypeAdapter(cls).validate_json(text)


def is_run(folder: Path) -> bool:
    return (folder / _MANIFEST).is_file()


class Run:
    """One training run's folder. Every file in it appears whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder)
        self.name = self.folder.resolve().name
        self.manifest_path = self.folder / _MANIFEST
        self.model_path = self.folder / "model.keras"
        self.history_path = self.folder / "history.csv"
        self.scales_path = self.folder / "scales.csv"
        self.report_path = self.folder / "report.html"
        self.checkpoint_folder = self.folder / "checkpoint"
        self._seen_path = self.folder / "seen.txt"
        self._export_record = self.folder / "export.json"

    @classmethod
    def open(cls, folder: Path) -> Self:
        run = cls(folder)
        if not is_run(run.folder):
            cause = f"it has no {_MANIFEST}" if run.folder.exists() else "it does not exist"
            raise UserError(f"{folder} is not a run: {cause}. Give a folder that `train` wrote.")
        return run

    def manifest(self) -> Manifest:
        try:
            stored = self.manifest_path.read_text(encoding="utf-8-sig")
            if json.loads(stored)["format_version"] > FORMAT_VERSION:
                raise UserError(f"A newer scaleproof wrote {self.folder}. Upgrade to open it.")
            return Manifest.from_json(stored)
        except (ValidationError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{self.manifest_path} is damaged. Restore it, or train again. Cause: {error}"
            ) from error

    def begin(self, manifest: Manifest, seen_digests: Iterable[str]) -> None:
        """Make the folder a run. The manifest comes last, so a run always knows its images."""
        self.folder.mkdir(parents=True, exist_ok=True)
        write_text(self._seen_path, "".join(f"{digest}\n" for digest in sorted(seen_digests)))
        self.write_manifest(manifest)

    def write_manifest(self, manifest: Manifest) -> None:
        write_text(self.manifest_path, manifest.to_json())

    def abandon(self) -> None:
        """Undo `begin`. The folder goes too, unless something else has been put in it."""
        for path in (self.manifest_path, self._seen_path, self.folder / _LOCK):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()

    def finish(self) -> None:
        """Drop the checkpoint. A kill that left its folder empty would restart the training."""
        shutil.rmtree(self.checkpoint_folder.rename(self.folder / ".partial-checkpoint"))

    def is_finished(self) -> bool:
        return self.scales_path.is_file() and not self.checkpoint_folder.exists()

    def trained_model_path(self) -> Path:
        """`model_path`, for those who need the model to be there."""
        if not self.model_path.is_file():
            raise UserError(
                f"The run {self.folder} has no model yet. "
                f"Finish it with `scaleproof train --out {self.folder} --resume`."
            )
        return self.model_path

    def seen_digests(self) -> set[str]:
        """Content hashes of the images that the run trained and validated on."""
        return set(self._seen_path.read_text(encoding="utf-8").split())

    def record_export(self, version_folder: Path) -> None:
        target = version_folder.resolve()
        record = {"path": str(target), "relative": os.path.relpath(target, self.folder.resolve())}
        write_text(self._export_record, json.dumps(record, indent=2) + "\n")

    def export_path(self) -> Path | None:
        """The latest export, if it is where it was put or has moved along with the run."""
        if not self._export_record.is_file():
            return None
        record = json.loads(self._export_record.read_text(encoding="utf-8"))
        places = (Path(record["path"]), (self.folder / record["relative"]).resolve())
        return next((place for place in places if place.is_dir()), None)

    def check_vacant(self) -> None:
        """Refuse a folder that cannot be written, or holds more than a kill in `begin` leaves."""
        if is_run(self.folder):
            raise UserError(
                f"{self.folder} already holds a run. "
                "Add --resume to go on with it, or choose another --out."
            )
        folder = self.folder.absolute()
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise UserError(f"{nearest} is not a folder that can be written. Choose another --out.")
        names = {path.name for path in folder.glob("*") if not path.match(_SCRATCH)}
        if names - {_LOCK} and names != {_LOCK, self._seen_path.name}:
            raise UserError(f"{self.folder} holds other files. Give --out a new or empty folder.")

    @contextmanager
    def locked(self) -> Iterator[Self]:
        """Be the folder's only writer. The system frees the lock if the process is killed."""
        lock = FileLock(self.folder / _LOCK, blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise UserError(
                f"Another process is training in {self.folder}. Let it finish, or stop it first."
            ) from None
        try:
            for leftover in self.folder.glob(_SCRATCH):
                shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
            yield self
        finally:
            lock.release()


def new_folder(preferred: Path) -> Path:
    """Create `preferred`, or else `preferred-2`, `-3`, ... Two callers never get the same."""
    folder, number = preferred, 1
    preferred.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
        number += 1
        folder = preferred.with_name(f"{preferred.name}-{number}")
