"""A folder of class folders, with or without `train`, `val` and `test` above them."""

import logging
import os
from collections import Counter
from pathlib import Path

from pipelines.errors import UserError
from pipelines.listing import files_below, images_in, is_image, subfolders
from pipelines.settings import DataSettings
from pipelines.sources.photos import Entry, source_from_files
from pipelines.sources.source import SPLIT_WORDS, Source
from pipelines.wording import counted, some

_log = logging.getLogger(__name__)


def open_folder(root: Path, settings: DataSettings) -> Source:
    entries: list[Entry] = []
    paths: list[str] = []
    class_folders: list[Path] = []
    other_files: Counter[str] = Counter()
    parents = _split_folders(root)
    for parent, split in parents.items():
        for folder in subfolders(parent):
            class_folders.append(folder)
            label, above = _as_text(folder.name), folder.relative_to(root).as_posix()
            for below in files_below(folder):
                if is_image(below):
                    entries.append(Entry(_as_text(f"{above}/{below}"), label, split))
                    paths.append(f"{above}/{below}")
                else:
                    other_files[Path(below).suffix.lower() or "no suffix"] += 1
    if not entries:
        raise UserError(
            f"{root} has no class folders with images. Put each class's images in a folder named "
            "after it, such as cat/1.jpg or train/cat/1.jpg, or give a CSV of paths and labels."
        )
    filled = {entry.label for entry in entries}
    if empty := [folder for folder in class_folders if _as_text(folder.name) not in filled]:
        raise UserError(
            f"No images in class {some((f.relative_to(root) for f in empty), 20)} of {root}. "
            "Add some, or remove the folder."
        )
    for parent in sorted({root, *parents}):
        if loose := images_in(parent):
            number = counted(len(loose), "image")
            _log.warning("Passing over %s in %s but in no class: %s.", number, parent, some(loose))
    if other_files:
        kinds = some(suffix for suffix, _ in other_files.most_common())
        _log.info(
            "Passing over %s of other kinds: %s.", counted(other_files.total(), "file"), kinds
        )
    return source_from_files(
        _as_text(root.name),
        str(root),
        entries,
        lambda row: (root / paths[row]).read_bytes(),
        settings,
    )


def _split_folders(root: Path) -> dict[Path, str]:
    """The folders that hold class folders, each with its split."""
    folders = subfolders(root)
    named = [folder for folder in folders if folder.name.lower() in SPLIT_WORDS]
    others = [folder for folder in folders if folder not in named and _has_images(folder)]
    # Beside bus/ and car/, a train/ that holds images itself is a class.
    if not named or (others and all(images_in(f) or not subfolders(f) for f in named)):
        return {root: ""}
    if others and len(named) == 1:
        raise UserError(
            f"Cannot tell whether {named[0]} is a split or a class, since it stands beside "
            f"{some(folder.name for folder in others)}. Name split folders train, val and test, "
            "and keep other images elsewhere; if it is a class, rename it."
        )
    if others:
        _log.warning("Passing over %s: not train, val or test.", some(f.name for f in others))
    return {folder: SPLIT_WORDS[folder.name.lower()] for folder in named}


def _has_images(folder: Path) -> bool:
    return any(map(is_image, files_below(folder)))


def _as_text(name: str) -> str:
    """A file's name as text that can be stored, even if an old archive left it invalid UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")
