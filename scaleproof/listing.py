"""The files in a folder, without the hidden ones and those that operating systems add."""

import os
from collections.abc import Iterator
from pathlib import Path

from scaleproof.images import IMAGE_SUFFIXES

_SYSTEM_NAMES = {
    *("__macosx", "thumbs.db", "desktop.ini", "@eadir"),
    *("$recycle.bin", "system volume information", "lost+found"),
}


def files_below(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    """Relative paths at any depth. Links are followed, unless they lead back up."""
    real = folder.resolve()
    if any(ancestor.is_relative_to(real) for ancestor in ancestors):
        return
    for entry in _listing(folder):
        if entry.is_dir():
            below = files_below(folder / entry.name, (*ancestors, real))
            yield from (f"{entry.name}/{name}" for name in below)
        elif entry.is_file() or entry.is_symlink():  # A broken link is reported as unreadable.
            yield entry.name


def subfolders(parent: Path) -> list[Path]:
    return [parent / entry.name for entry in _listing(parent) if entry.is_dir()]


def images_in(folder: Path) -> list[str]:
    return [e.name for e in _listing(folder) if is_image(e.name) and not e.is_dir()]


def is_image(name: str) -> bool:
    return f".{name.rpartition('.')[2].lower()}" in IMAGE_SUFFIXES and "." in name


def valid_utf8(name: str) -> str:
    """A file's name with any invalid bytes escaped, so that it can be stored."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _listing(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as scan:
        visible = [e for e in scan if e.name[0] != "." and e.name.lower() not in _SYSTEM_NAMES]
    return sorted(visible, key=lambda entry: entry.name)
