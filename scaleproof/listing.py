"""The files in a folder, without the hidden ones and those that operating systems add."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from scaleproof.images import IMAGE_SUFFIXES
from scaleproof.spool import sorted_on_disk

_SYSTEM_NAMES = {
    *("__macosx", "thumbs.db", "desktop.ini", "@eadir"),
    *("$recycle.bin", "system volume information", "lost+found"),
}


def files_below(
    folder: Path,
    on_error: Callable[[OSError], None] | None = None,
    ancestors: tuple[Path, ...] = (),
) -> Iterator[str]:
    """Relative paths at any depth, in flat memory. Links are followed, unless they lead back up.

    With `on_error`, a subfolder that cannot be listed is reported to it and left out.
    """
    real = folder.resolve()
    if any(ancestor.is_relative_to(real) for ancestor in ancestors):
        return
    try:
        entries = _listing(folder)
    except OSError as error:
        if not (on_error and ancestors):
            raise
        on_error(error)
        return
    for name, is_folder in entries:
        if is_folder:
            below = files_below(folder / name, on_error, (*ancestors, real))
            yield from (f"{name}/{rest}" for rest in below)
        else:
            yield name


def subfolders(parent: Path) -> list[Path]:
    return [parent / name for name, is_folder in _listing(parent) if is_folder]


def images_in(folder: Path) -> list[str]:
    return [name for name, is_folder in _listing(folder) if is_image(name) and not is_folder]


def is_image(name: str) -> bool:
    return f".{name.rpartition('.')[2].lower()}" in IMAGE_SUFFIXES and "." in name


def valid_utf8(name: str) -> str:
    """A file's name with any invalid bytes escaped, so that it can be stored."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _listing(folder: Path) -> Iterator[tuple[str, bool]]:
    """Each name in order, and whether it is a folder's. A broken link counts as a file."""
    with os.scandir(folder) as scan:
        return sorted_on_disk(
            (entry.name, entry.is_dir())
            for entry in scan
            if entry.name[0] != "." and entry.name.lower() not in _SYSTEM_NAMES
            if entry.is_file() or entry.is_dir() or entry.is_symlink()
        )
