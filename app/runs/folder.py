"""What runs and searches share: a stored plan, a lock, and the rules for resuming."""

import json
import logging
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, Self, TypeVar

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from app.runs.migrations import EARLIER_READINGS, FORMAT_VERSION, migrate
from app.runs.plans import ExportSettings, Plan
from pipelines.atomic import write_text
from pipelines.portable import release_and_remove
from scaleproof.errors import UserError

if TYPE_CHECKING:
    from pipelines.sources import Source

RUNS = Path("runs")
LOCK = ".lock"
_SCRATCH = ".partial-*"

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Record(Plan):
    """A plan as it is stored, with the fingerprint of the data that it began on."""

    fingerprint: str
    border_finding: str | None = None
    """Said before any score, if the training images' border gives their class away."""
    scan_finding: str | None = None
    """Whether the model scans for small objects, and why."""
    format_version: int = FORMAT_VERSION

    def to_json(self) -> str:
        return self._adapter().dump_json(self, indent=2).decode() + "\n"

    @classmethod
    def from_json(cls, text: str, origin: object = "these settings") -> Self:
        stored = json.loads(text)
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(f"A newer scaleproof wrote {origin}. Upgrade to go on.")
        migrate(stored)
        return cls._adapter().validate_python(stored)

    @classmethod
    @cache
    def _adapter(cls) -> TypeAdapter:
        """Building it takes far longer than reading a record."""
        return TypeAdapter(cls)

    def check_same_data(self, source: "Source", holder: str = "run") -> None:
        if source.fingerprint != self.fingerprint:
            raise UserError(
                f"The images or labels in {source.location or source.name} are not those that the "
                f"{holder} began with. Point --data at an unchanged copy, or start a new {holder}."
            )


Stored = TypeVar("Stored", bound=Record)


class Folder(Generic[Stored]):
    """The folder of a run or a search. Every file in it appears whole or not at all."""

    noun: ClassVar[str]
    command: ClassVar[str]
    manifest_file: ClassVar[str]
    manifest_type: type[Stored]
    suffix: ClassVar[str] = ""
    """Of the default folder's name."""
    written_first: ClassVar[tuple[str, ...]] = ()
    """The files that precede the manifest."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder)
        self.name = self.folder.resolve().name
        self.manifest_path = self.folder / self.manifest_file
        self.report_path = self.folder / "report.html"
        self._is_abandoned = False

    def exists(self) -> bool:
        return self.manifest_path.is_file()

    def is_finished(self) -> bool:
        return self.report_path.is_file()

    def manifest(self) -> Stored:
        try:
            text = self.manifest_path.read_text(encoding="utf-8-sig")
            return self.manifest_type.from_json(text, self.folder)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{self.manifest_path} is damaged. Restore it, or start anew. Cause: {error}"
            ) from error

    def write_manifest(self, manifest: Stored) -> None:
        write_text(self.manifest_path, manifest.to_json())

    @classmethod
    def check_out(cls, plan: Plan, out: Path | None, resume: bool) -> None:
        """Refuse an `--out` in which the plan can neither resume nor start."""
        if out is None or (resume and cls(out).exists()):
            return
        cls(out).check_vacant()
        if resume and plan == type(plan)():
            raise UserError(
                f"{out} holds no {cls.noun} to resume. If it was stopped before it began, "
                "repeat the original command."
            )

    @classmethod
    def create(cls, plan: Plan, source: "Source", out: Path | None, held: ExitStack) -> Self:
        """A new folder, locked while `held` is open."""
        made = cls(out or new_folder(cls._default(plan, source)))
        made.folder.mkdir(parents=True, exist_ok=True)
        held.enter_context(made.locked())
        made.check_vacant()  # another process may have been quicker
        _log.info("%s folder: %s", cls.noun.capitalize(), made.folder)
        return made

    @classmethod
    def open_data(cls, plan: Plan, out: Path | None, resume: bool) -> "Source":
        """The plan's data. Where today's rules refuse it, those of the folder to resume apply."""
        from pipelines.sources import open_source  # too slow for `--help`

        try:
            return open_source(plan.data)
        except UserError:
            for version in EARLIER_READINGS if resume else ():
                with suppress(UserError):
                    source = open_source(replace(plan.data, reading_version=version))
                    found = cls._to_resume(plan, source, out)
                    if found and found.manifest().data.reading_version == version:
                        return source
            raise

    @classmethod
    def reopen(
        cls, plan: Plan, source: "Source", out: Path | None, held: ExitStack
    ) -> tuple[Self, Stored, "Source"] | None:
        """The folder to resume, locked, its manifest with today's paths, and its own data."""
        from pipelines.sources import open_source

        if not (found := cls._to_resume(plan, source, out)):
            _log.info("Found no %s to resume, so this one starts from the beginning.", cls.noun)
            return None
        held.enter_context(found.locked())
        found.check_resumable(plan)
        stored = found.manifest()
        export = stored.export if plan.export == ExportSettings() else plan.export.absolute()
        data = stored.data.at(source.location, plan.data.image_root)
        if data.reading_version != plan.data.reading_version:
            source = open_source(data)
        stored.check_same_data(source, cls.noun)
        return found, replace(stored, data=data, export=export), source

    @classmethod
    def _to_resume(cls, plan: Plan, source: "Source", out: Path | None) -> Self | None:
        found = cls(out) if out else cls.find(plan, cls._default(plan, source))
        return found if found and found.exists() else None

    @classmethod
    def find(cls, plan: Plan, first: Path) -> Self | None:
        """The one that a repeated command means, among `first` and its numbered successors.

        That is the newest with the same settings, an unfinished one first. Failing that it is the
        newest unfinished one, so that the user hears which settings differ.
        """
        numbers = {first: 1}
        for folder in first.parent.iterdir() if first.parent.is_dir() else ():
            stem, _, number = folder.name.rpartition("-")
            if stem == first.name and number.isdecimal():
                numbers[folder] = int(number)
        newest_first = map(cls, sorted(numbers, key=numbers.__getitem__, reverse=True))
        begun = [each for each in newest_first if each.exists()]
        same = [each for each in begun if not plan.conflicts(each.manifest())]
        unfinished = [each for each in begun if not each.is_finished()]
        return next(iter([each for each in same if each in unfinished] + same + unfinished), None)

    def check_resumable(self, plan: Plan) -> None:
        if differing := plan.conflicts(self.manifest(), self.noun):
            raise UserError(
                f"Cannot resume {self.folder} with other settings: {'; '.join(differing)}. Use "
                f"only `--out {self.folder} --resume` to go on, or drop --resume to start a new "
                f"{self.noun}."
            )

    def check_vacant(self) -> None:
        """Refuse a folder that is unwritable, or holds more than an interrupted start leaves."""
        if self.exists():
            raise UserError(
                f"{self.folder} already holds a {self.noun}. "
                "Add --resume to go on with it, or choose another --out."
            )
        check_writable(self.folder)
        names = {path.name for path in self.folder.glob("*") if not path.match(_SCRATCH)}
        if names - {LOCK, *self.written_first} or (names and LOCK not in names):
            raise UserError(f"{self.folder} holds other files. Give --out a new or empty folder.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's only writer. The system frees the lock if the process is killed."""
        try:
            held = FileLock(self.folder / LOCK, blocking=False).acquire()
        except Timeout:
            raise UserError(
                f"Another process is training in {self.folder}. Let it finish, or stop it first."
            ) from None
        with held as lock:
            for leftover in self.folder.glob(_SCRATCH):
                shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
            try:
                yield
            finally:
                if self._is_abandoned:
                    release_and_remove(lock)

    @contextmanager
    def resumable(self) -> Iterator[None]:
        """On Ctrl-C, say how to go on. A search's advice replaces that of a run inside it."""
        try:
            yield
        except KeyboardInterrupt as interrupt:
            out = shlex.quote(str(self.folder))
            interrupt.__notes__ = [f"To go on: scaleproof {self.command} --out {out} --resume"]
            raise

    @classmethod
    def _default(cls, plan: Plan, source: "Source") -> Path:
        return RUNS / f"{source.name}-{plan.recipe.name}{cls.suffix}"


def check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UserError(f"{nearest} is not a folder that can be written to. Choose another --out.")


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
