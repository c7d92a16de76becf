"""A folder of IDX files, MNIST's format, gzipped or plain."""

import gzip
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import numpy as np

from pipelines.settings import DataSettings
from pipelines.sources.arrays import StoredArray, source_from_arrays
from pipelines.sources.source import SPLIT_WORDS, Source, Split
from scaleproof.errors import UserError

_SPLIT_WORDS: dict[str, Split] = {**SPLIT_WORDS, "t10k": "test"}
_FILE_NAME = re.compile(
    rf"(?:\w[\w-]*[-_])?({'|'.join(_SPLIT_WORDS)})[-_](images|labels)[-_.]idx\d[-_.]\w+(\.gz)?",
    re.IGNORECASE,
)
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def holds_idx(folder: Path) -> bool:
    return any(_FILE_NAME.fullmatch(path.name) and path.is_file() for path in folder.iterdir())


def open_idx(folder: Path, settings: DataSettings) -> Source:
    files = _files(folder)
    splits = {}
    for split in {split for split, _ in files}:
        for kind in ("images", "labels"):
            if (split, kind) not in files:
                raise UserError(f"{folder} lacks the IDX file of {split} {kind}. Add it.")
        splits[split] = (_stored(files[split, "images"]), _stored(files[split, "labels"]))
    return source_from_arrays(folder.name, str(folder), splits, settings, is_published=True)


def _files(folder: Path) -> dict[tuple[Split, str], Path]:
    files: dict[tuple[Split, str], Path] = {}
    for path in sorted(folder.iterdir()):
        if (match := _FILE_NAME.fullmatch(path.name)) and path.is_file():
            first = files.setdefault((_SPLIT_WORDS[match[1].lower()], match[2].lower()), path)
            if path.name not in (first.name, f"{first.name}.gz"):
                raise UserError(
                    f"{folder} has both {first.name} and {path.name}. Give each data set a folder "
                    "of its own."
                )
    return files


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield cast(IO[bytes], file)
    except (OSError, EOFError, struct.error, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}. Copy or download it again.") from error


def _stored(path: Path) -> StoredArray:
    with _opened(path) as file:
        zero, code, axes = struct.unpack(">HBB", file.read(4))
        if zero != 0 or code not in _DTYPES:
            raise UserError(f"{path} is not an IDX file. If it is gzipped, end its name in .gz.")
        shape = struct.unpack(f">{axes}I", file.read(4 * axes))
    return StoredArray(
        str(path), shape, np.dtype(_DTYPES[code]), lambda: _opened(path), 4 + 4 * axes
    )
