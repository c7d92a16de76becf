"""Pickling a model by its files' contents, so that a worker needs no copy of them."""

from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any


def by_content(load: Callable[[Path], Any], path: Path, files: Iterable[Path]) -> tuple[Any, ...]:
    """A value for `__reduce__`: call `load` on a copy of `path`. `files` are in it or beside it."""
    contents = {file.relative_to(path.parent).as_posix(): file.read_bytes() for file in files}
    return _loaded, (load, path.name, contents)


def files_in(folder: Path) -> list[Path]:
    return [file for file in folder.rglob("*") if file.is_file()]


def _loaded(load: Callable[[Path], Any], name: str, contents: dict[str, bytes]) -> Any:
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for relative, data in contents.items():
            (file := Path(scratch, relative)).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
        return load(Path(scratch, name))
