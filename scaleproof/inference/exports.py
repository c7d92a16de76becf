"""The layout of exports, `<name>/<version>/`, and what each version says about itself."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from scaleproof.detection import Detection
from scaleproof.errors import UserError
from scaleproof.inference.run_copies import MANIFEST_FILE
from scaleproof.packages import imported
from scaleproof.shapes import Fit, Shape

if TYPE_CHECKING:
    from app.runs import Run

Format = Literal["saved_model", "onnx", "litert"]

FORMAT_VERSION = 3
"""A card has it only with `detection`, since an earlier release would name a class for an empty
photo. Other cards keep version 2, which earlier releases read."""
SAVED_MODEL_FILE, ONNX_FILE = "saved_model.pb", "model.onnx"
CARD_FILE = "assets.extra/model.json"
RUN_FOLDER = "assets.extra/run"
"""Opens as a `Run`, with the settings and the hashes of the images that the model has seen."""
LICENSES_FILE = "assets.extra/LICENSES.txt"
CARD_KEY, RUN_KEY, LICENSES_KEY = "scaleproof", "scaleproof_run", "licenses"
"""The same three in a model file's own metadata, which stays with a copy of the file."""
QUANTIZATION_KEY = "quantization"
"""In the metadata of an ONNX file whose products are in 8 bits."""
LOCAL_DATA = "(local path left out)"
"""Stands for the data's path in those settings, because exports go to other people."""


class DamagedExportError(UserError):
    """A version whose card cannot be read."""


class _Versioned(BaseModel, frozen=True):
    format_version: int = 2


class ModelCard(_Versioned, frozen=True):
    """The contents of `assets.extra/model.json`."""

    class_names: tuple[str, ...] = Field(min_length=1)
    input_shape: Shape
    fit: Fit
    recipe: str
    run_id: str
    accuracy_by_scale: dict[str, dict[str, float]] = {}
    """By protocol, then by scale: a whole percentage or `all`."""
    reads_originals: bool = False
    """The model looks closer at the pixels that it is sent, so do not shrink images first."""
    scans: bool = False
    """It searches the whole photo for small objects, at the resolution that it is sent."""
    detection: Detection | None = None
    """Set if it finds every object in a photo."""

    def abilities(self) -> dict[str, Any]:
        """The fields that a `Classifier` has under the same names, as keywords."""
        return {name: getattr(self, name) for name in ("reads_originals", "scans", "detection")}


def read_card(version: Path) -> ModelCard:
    try:
        text = (version / CARD_FILE).read_bytes()
    except OSError:
        text = b""
    return parse_card(text, version / CARD_FILE)


def parse_card(text: str | bytes, file: Path) -> ModelCard:
    """The card that `file` holds, refusing one that a later release wrote."""
    try:
        written_as = _Versioned.model_validate_json(text).format_version
        if written_as > FORMAT_VERSION:
            raise UserError(
                f"{file} has format version {written_as}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade scaleproof."
            )
        return ModelCard.model_validate_json(text)
    except ValidationError as error:
        raise DamagedExportError(
            f"{file} is missing or damaged, so this is not a whole scaleproof export. "
            "Write one with `scaleproof export RUN`."
        ) from error


def versions(model_folder: Path) -> dict[int, Path]:
    """A model's version folders, oldest first. As in TensorFlow Serving, only numbers count."""
    if not model_folder.is_dir():
        return {}
    found = {
        int(child.name): child
        for child in model_folder.iterdir()
        if child.name.isascii() and child.name.isdigit() and child.is_dir()
    }
    return dict(sorted(found.items()))


def models(root: Path) -> dict[str, dict[int, Path]]:
    """The versions of every model under `root`, by name. Hidden folders are work in progress."""
    by_name = {}
    for child in sorted(root.iterdir()):
        with suppress(PermissionError):  # such as `lost+found`, at the top of a mounted volume
            if not child.name.startswith(".") and (found := versions(child)):
                by_name[child.name] = found
    return by_name


def is_export(path: Path) -> bool:
    """Whether `path` is a version, or a model's folder, that scaleproof wrote."""
    return any((folder / CARD_FILE).is_file() for folder in (path, *versions(path).values()))


def is_onnx_file(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() == ".onnx"


def is_run(path: Path) -> bool:
    return (path / MANIFEST_FILE).is_file()


def find_version(path: Path) -> Path:
    """The version that `path` means: itself, a model's latest, or a run's export."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Give an export's folder, one version, or a run.")
    if (path / SAVED_MODEL_FILE).is_file() or (path / CARD_FILE).is_file():
        return path
    if is_run(path):
        return imported("app.runs.exports").export_of(path)
    if found := versions(path):
        return found[max(found)]
    inside = [str(path / name) for name in models(path)] if path.is_dir() else []
    advice = f"Choose one of: {', '.join(inside)}." if inside else "Give one of those."
    raise UserError(f"{path} is not an export's folder, a version or a run. {advice}")


def find_export(run: "Run", root: Path) -> Path | None:
    """A version under `root` that was made from `run`, whether or not the run recorded it."""
    run_id = run.manifest().run_id
    for found in models(root).values() if root.is_dir() else ():
        for version in reversed(found.values()):
            with suppress(UserError):
                if read_card(version).run_id == run_id:
                    return version
    return None


def check_root(root: Path) -> None:
    """Refuse a folder to serve that is missing, or is one or two levels too deep."""
    if not root.is_dir():
        raise UserError(
            f"{root} is not a folder. Train a model first, or name your exports' folder."
        )
    if is_export(root):
        above = root.resolve().parents[1 if (root / CARD_FILE).is_file() else 0]
        raise UserError(f"{root} is one model. Serve the folder of models that holds it: {above}")
