"""Naming a new version, and making it appear whole or not at all."""

import itertools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from app.runs import ExportSettings
from scaleproof.errors import UserError
from scaleproof.inference.exports import DamagedExportError, read_card, versions
from scaleproof.wording import some

_LONGEST_NAME = 100
# A name is a folder and a part of a URL, in which TensorFlow Serving gives ":" a meaning.
_NAME = re.compile(r"\w[\w.-]*")


def check_target(settings: ExportSettings, class_names: Sequence[str], channels: int) -> None:
    """Refuse a folder or a name that cannot take a model with these classes and channels."""
    if not settings.export:
        return
    name, root = settings.name, settings.export_to
    if name is not None and not (_NAME.fullmatch(name) and len(name.encode()) <= _LONGEST_NAME):
        raise UserError(
            f"{name!r} cannot name a model. Use up to {_LONGEST_NAME} letters, digits, '_', '-' "
            "and '.', starting with a letter or a digit."
        )
    target = root / (name or "")
    nearest = next(path for path in (target, *target.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UserError(
            f"Cannot export to {target}: {nearest} is not a folder that you can write to. "
            "Choose another --export-to or --name."
        )
    if name is not None and (existing := versions(target)):
        _check_same_task(_newest_whole(existing), class_names, channels, settings)


def _newest_whole(existing: dict[int, Path]) -> Path:
    """A broken version, which servers pass over, must not block the one that replaces it."""
    for version in reversed(existing.values()):
        with suppress(DamagedExportError):
            read_card(version)
            return version
    raise UserError(f"{version.parent} holds a model from elsewhere. Choose another --name.")


def _check_same_task(
    latest: Path, class_names: Sequence[str], channels: int, settings: ExportSettings
) -> None:
    card = read_card(latest)
    advice = "choose another --name"
    if card.class_names != tuple(class_names) and not settings.allow_changed_classes:
        old, new = some(card.class_names, 12), some(class_names, 12)
        difference = f"the classes {old}, and this model has {new}"
        advice += ", or add --allow-changed-classes if they can take the change"
    elif card.input_shape[-1] != channels:
        difference = f"{card.input_shape[-1]}-channel input, and this model {channels}-channel"
    else:
        return
    raise UserError(f"{latest} has {difference}. A new version would break its clients: {advice}.")


def unused_name(root: Path, wanted: str) -> str:
    """A valid name like `wanted` that nothing under `root` has yet."""
    stem = re.sub(r"[^\w.-]+", "-", wanted).strip(".-") or "model"
    stem = stem.encode()[: _LONGEST_NAME - 10].decode(errors="ignore")
    candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in candidates if not os.path.lexists(root / name))


@contextmanager
def draft(root: Path) -> Iterator[Path]:
    """Yield an empty, hidden folder to write a version in, while other exporters wait.

    The system frees a killed exporter's lock, and the next one clears what it left.
    """
    root.mkdir(parents=True, exist_ok=True)
    workspace = root / ".draft"
    with FileLock(root / ".lock"):
        shutil.rmtree(workspace, ignore_errors=True)
        (workspace / "1").mkdir(parents=True)
        try:
            yield workspace / "1"
        finally:
            shutil.rmtree(workspace, ignore_errors=True)


def publish(written: Path, model_folder: Path) -> Path:
    """Make a draft the model's next version, by one rename."""
    for file in written.rglob("*"):
        if file.is_file():
            with file.open("rb+") as opened:
                os.fsync(opened.fileno())
    if not model_folder.exists():
        # A new model's folder arrives with its first version inside, so it is never seen empty.
        return written.parent.rename(model_folder) / written.name
    return written.rename(model_folder / str(max(versions(model_folder), default=0) + 1))
