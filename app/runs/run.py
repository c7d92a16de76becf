"""The run folder: its manifest and its other files."""

import json
import logging
import shutil
import uuid
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from app.recipes.licenses import notices
from app.recipes.networks import Pretrained, backbones_of
from app.runs.folder import Folder, Record
from pipelines.atomic import write_text
from pipelines.portable import relative_path
from scaleproof import __version__
from scaleproof.errors import UserError
from scaleproof.inference.run_copies import MANIFEST_FILE
from scaleproof.shapes import Shape
from scaleproof.wording import first_line

if TYPE_CHECKING:
    import pandas as pd

_STAMP = "scaleproof/{}.json"
_log = logging.getLogger(__name__)


def _library_versions() -> dict[str, str]:
    import tensorflow  # its distribution's name differs between platforms

    others = {name: version(name) for name in ("keras", "numpy")}
    return {"scaleproof": __version__, "tensorflow": tensorflow.__version__} | others


@dataclass(frozen=True, kw_only=True)
class Manifest(Record):
    """`recipe.json`: all that is needed to repeat, resume or score a run."""

    class_names: tuple[str, ...]
    input_shape: Shape
    published: bool
    """The data is a published set, which keeps its own splits."""
    has_boxes: bool = False
    """The data gave each object's box."""
    class_without_object: str | None = None
    """The class that a scan answers when it finds none of the others' objects."""
    pretrained_parts: tuple[Literal["backbone", "scan_backbone"], ...] = ("backbone",)
    """Those of the recipe's that the model holds. A scan may leave the backbone out."""
    seen_before: tuple[str, ...] = ()
    """Without a test split, the digests of the images that the first weights had learned from."""
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Ties an export to its run, whatever either is later called."""
    versions: dict[str, str] = field(default_factory=_library_versions)


def is_run(folder: Path) -> bool:
    return Run(folder).exists()


class Run(Folder[Manifest]):
    noun, command = "run", "train"
    manifest_file, manifest_type = MANIFEST_FILE, Manifest
    written_first = ("seen.txt", "seen-hashes.json")

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.model_path = self.folder / "model.keras"
        self.history_path = self.folder / "history.csv"
        self.scan_history_path = self.folder / "scan-history.csv"
        """Of the scan, where `history_path` is that of the whole photo's model."""
        self.scales_path = self.folder / "scales.csv"
        self.label_issues_path = self.folder / "label-issues.csv"
        self.checkpoint_folder = self.folder / "checkpoint"
        self._seen_path = self.folder / "seen.txt"
        self._hashes_path = self.folder / "seen-hashes.json"
        self._export_record = self.folder / "export.json"

    @classmethod
    def open(cls, folder: Path) -> Self:
        run = cls(folder)
        if not run.exists():
            cause = "it has no recipe.json" if run.folder.exists() else "it does not exist"
            raise UserError(f"{folder} is not a run: {cause}. Give a folder that `train` wrote.")
        return run

    def begin(self, manifest: Manifest, seen: Mapping[str, str]) -> None:
        """Make the folder a run. The manifest comes last, so a run always knows its images."""
        self.folder.mkdir(parents=True, exist_ok=True)
        write_text(self._seen_path, "".join(f"{digest}\n" for digest in sorted(seen)))
        write_text(self._hashes_path, json.dumps({key: text for key, text in seen.items() if text}))
        self.write_manifest(manifest)

    def abandon(self) -> None:
        """Undo `begin`. The folder goes with its lock, unless something else is in it."""
        for path in (
            self.manifest_path,
            self._seen_path,
            self._hashes_path,
            self.scan_history_path,
            self.label_issues_path,
        ):
            path.unlink(missing_ok=True)
        self._is_abandoned = True

    def finish(self) -> None:
        """Drop the checkpoint. A kill that left its folder empty would restart the training."""
        shutil.rmtree(self.checkpoint_folder.rename(self.folder / ".partial-checkpoint"))

    def is_finished(self) -> bool:
        return self.model_path.is_file() and not self.checkpoint_folder.exists()

    def trained_model_path(self) -> Path:
        """`model_path`, for those who need the model to be there."""
        if not self.model_path.is_file():
            raise UserError(
                f"The run {self.folder} has no model yet. "
                f"Finish it with `scaleproof train --out {self.folder} --resume`."
            )
        return self.model_path

    def curves_folder(self, create: bool = False) -> Path | None:
        """For TensorBoard's event files, once they have been asked for."""
        folder = self.folder / "tensorboard"
        if create:
            folder.mkdir(exist_ok=True)
        return folder if folder.is_dir() else None

    def history(self) -> "pd.DataFrame":
        """Empty if the file is not there, as in an export's copy of the run."""
        return _table(self.history_path, "", "epoch loss accuracy val_loss val_accuracy seconds")

    def scales(self) -> "pd.DataFrame":
        rates = "accuracy accuracy_low accuracy_high precision recall"
        return _table(self.scales_path, "protocol scale", f"images {rates}")

    def seen(self) -> dict[str, str]:
        """The images that it, or a run that it builds on, learned from, as a `Seen`."""
        try:
            digests = self._seen_path.read_text(encoding="utf-8").split()
            has_hashes = self._hashes_path.is_file()  # releases up to 0.4 stored none
            hashes = json.loads(self._hashes_path.read_bytes()) if has_hashes else {}
            return dict.fromkeys(digests, "") | hashes
        except (ValueError, TypeError) as error:
            raise UserError(f"A seen file in {self.folder} is damaged. Restore it.") from error

    def licenses(self) -> list[str]:
        """The notices of all the pretrained weights in its model, each once."""
        if (stored := stamp_of(self.model_path, "licenses")) is not None:
            return stored
        recipe, parts = (manifest := self.manifest()).recipe, manifest.pretrained_parts
        backbones = backbones_of(recipe.network) if "backbone" in parts else []
        if recipe.scan and "scan_backbone" in parts:
            backbones.append(Pretrained(backbone=recipe.scan.scan_backbone))
        return list(dict.fromkeys(text for each in backbones for text in _licenses_of(each)))

    def stamp(self, model_file: Path) -> None:
        """Put into a `.keras` archive what a copy of the file must carry along."""
        manifest = self.manifest()
        task = {"class_names": manifest.class_names, "fit": manifest.data.fit}
        facts = {"seen": self.seen(), "task": task, "licenses": self.licenses()}
        with zipfile.ZipFile(model_file, "a", zipfile.ZIP_DEFLATED) as archive:
            for name, value in facts.items():
                archive.writestr(_STAMP.format(name), json.dumps(value))

    def record_export(self, version_folder: Path) -> None:
        target = version_folder.resolve()
        record = {"path": str(target), "relative": relative_path(target, self.folder.resolve())}
        write_text(self._export_record, json.dumps(record, indent=2) + "\n")

    def export_path(self) -> Path | None:
        """The latest export, if it is where it was put or has moved along with the run."""
        if not self._export_record.is_file():
            return None
        try:
            record = json.loads(self._export_record.read_bytes())
            places = (Path(record["path"]), (self.folder / record["relative"]).resolve())
        except (ValueError, KeyError, TypeError):
            _log.warning(
                "%s is damaged, so it cannot say where the export is.", self._export_record
            )
            return None
        return next((place for place in places if place.is_dir()), None)


def stamp_of(model_file: Path, name: str) -> Any:
    """What `Run.stamp` put into the file under that name, or None."""
    if not zipfile.is_zipfile(model_file):
        return None
    stamp = zipfile.Path(model_file, _STAMP.format(name))
    return json.loads(stamp.read_bytes()) if stamp.exists() else None


def run_holding(model_file: Path) -> Run | None:
    """The run whose `model.keras` this is, unless it is a copy."""
    run = Run(model_file.resolve().parent)
    return run if run.exists() and run.model_path == model_file.resolve() else None


def seen_by_model(model_file: Path) -> dict[str, str]:
    """What a `.keras` file has seen, if a run wrote it."""
    run = run_holding(model_file)
    return run.seen() if run else stamp_of(model_file, "seen") or {}


def _licenses_of(backbone: Pretrained) -> list[str]:
    """A run's model passes on those of its own backbones."""
    if backbone.is_file:
        run = run_holding(file := Path(backbone.backbone))
        if (passed_on := run.licenses() if run else stamp_of(file, "licenses")) is not None:
            return passed_on
    return notices(backbone.backbone, backbone.commit)


def _table(path: Path, texts: str, numbers: str) -> "pd.DataFrame":
    """A CSV file that must have these columns, and a value in each of their cells."""
    import pandas as pd  # too slow for `--help`

    needed = [*texts.split(), *numbers.split()]
    if not path.is_file():
        return pd.DataFrame(columns=needed)
    try:
        table = pd.read_csv(path, dtype=dict.fromkeys(texts.split(), str))
        if table[needed].isna().any(axis=None) or table.empty:
            raise ValueError("it is cut short")
        return table.assign(**table[numbers.split()].apply(pd.to_numeric))
    except (ValueError, KeyError) as error:
        raise UserError(
            f"{path} is damaged. Restore it, or delete it to go on without it. "
            f"Cause: {first_line(error)}"
        ) from error
