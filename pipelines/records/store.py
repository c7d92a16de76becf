"""Arrays of one shape, stored once each under a key that follows from their content.

A store is a folder of packs. A pack is a data file, which never changes, and an index that gives
each entry's key and offset. The index is written last, so writers need no lock, and several
machines can fill one shared folder.
"""

import hashlib
import logging
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from pipelines.atomic import atomic_file
from pipelines.records.cache import cache_root, mark_used, writable, writing_to

KEY = np.dtype("S16")
INDEX_SUFFIX = ".index"
GONE = (
    "Records or features were deleted from the cache, or damaged, while they were in use. Repeat "
    "the command to rebuild them, with --resume if it trains."
)
_LINE = np.dtype([("key", KEY), ("offset", "<i8")])
_CHECKSUM_BYTES = 32

_log = logging.getLogger(__name__)


def keys_of(contents: Iterable[bytes]) -> np.ndarray:
    return np.array([hashlib.sha256(each).digest()[: KEY.itemsize] for each in contents], KEY)


@dataclass(frozen=True)
class Entries:
    """Where some keys' entries are. Indexing gives a part of them."""

    entry: np.dtype
    files: Sequence[Path]
    packs: np.ndarray
    """A position in `files`, or -1 if the entry is missing."""
    offsets: np.ndarray

    @property
    def is_missing(self) -> np.ndarray:
        return self.packs < 0

    def __getitem__(self, chosen: np.ndarray) -> Self:
        return replace(self, packs=self.packs[chosen], offsets=self.offsets[chosen])

    def read(self) -> np.ndarray:
        """Files are read, not mapped, so memory stays flat."""
        if self.is_missing.any():
            raise OSError(GONE)
        data = np.empty((len(self.packs), self.entry.itemsize), np.uint8)
        for pack in np.unique(self.packs):
            places = np.flatnonzero(self.packs == pack)
            try:
                with self.files[pack].open("rb", buffering=0) as file:
                    for at, offset in zip(places, self.offsets[places].tolist(), strict=True):
                        file.seek(offset)
                        if file.readinto(data[at]) != self.entry.itemsize:
                            raise OSError(GONE)
            except FileNotFoundError as error:
                raise OSError(GONE) from error
        return np.frombuffer(data, self.entry)


class Store:
    """`name` is its folder in the cache, and must change with all that the keys do not cover."""

    def __init__(self, name: str, entry: np.dtype, suffix: str) -> None:
        self.folder, self.entry, self._suffix = cache_root() / name, entry, suffix

    def find(self, keys: np.ndarray) -> Entries:
        """Checks every byte of the packs that hold these keys, and marks those packs as used."""
        folders = dict.fromkeys([self.folder, writable(self.folder)])
        indexes = [
            path for folder in folders for path in sorted(folder.glob(f"[!.]*{INDEX_SUFFIX}"))
        ]
        listed = {index: _lines(index) for index in indexes}
        while True:
            found, indexes = self._look_up(keys, listed), [*listed]
            used = [indexes[pack] for pack in np.unique(found.packs[~found.is_missing])]
            mark_used(used)
            if not (damaged := [index for index in used if not self._is_whole(index)]):
                return found
            for index in damaged:
                del listed[index]

    def missing(self, keys: np.ndarray) -> np.ndarray:
        """The ascending positions of the keys that have no entry, without repeats."""
        positions = np.flatnonzero(self.find(keys).is_missing)
        return positions[np.sort(np.unique(keys[positions], return_index=True)[1])]

    def put(self, keys: np.ndarray, entries: np.ndarray) -> None:
        """Store one pack."""
        with writing_to(self.folder), atomic_file(file := self.new_file()) as scratch:
            scratch.write_bytes(entries.data)
        self.publish(file, keys, np.arange(len(keys)) * self.entry.itemsize)

    def new_file(self) -> Path:
        """A name for a pack's data."""
        (folder := writable(self.folder)).mkdir(parents=True, exist_ok=True)
        return folder / f"{uuid.uuid4().hex}{self._suffix}"

    def publish(self, file: Path, keys: np.ndarray, offsets: ArrayLike) -> None:
        """Write the index of a finished `new_file`."""
        lines = np.empty(len(keys), _LINE)
        lines["key"], lines["offset"] = keys, offsets
        with writing_to(self.folder), atomic_file(file.with_suffix(INDEX_SUFFIX)) as scratch:
            scratch.write_bytes(_checksum(file, lines.tobytes()) + lines.tobytes())

    def _look_up(self, keys: np.ndarray, listed: dict[Path, np.ndarray]) -> Entries:
        files = [index.with_suffix(self._suffix) for index in listed]
        lines = np.concatenate([np.zeros(1, _LINE), *listed.values()])  # never empty
        packs = np.repeat(np.arange(-1, len(listed)), [1, *map(len, listed.values())])
        order = np.argsort(lines["key"], kind="stable")
        at = order[np.searchsorted(lines["key"][order], keys, "right") - 1]
        packs = np.where(lines["key"][at] == keys, packs[at], -1)
        return Entries(self.entry, files, packs, lines["offset"][at])

    def _is_whole(self, index: Path) -> bool:
        file = index.with_suffix(self._suffix)
        with suppress(FileNotFoundError):
            stored = index.read_bytes()
            if stored[:_CHECKSUM_BYTES] == _checksum(file, stored[_CHECKSUM_BYTES:]):
                return True
        _log.warning("%s is missing or damaged. Computing its entries again.", file)
        with suppress(OSError):  # The cache may be read-only.
            index.unlink()
            file.unlink()
        return False


def _lines(index: Path) -> np.ndarray:
    try:
        data = index.read_bytes()[_CHECKSUM_BYTES:]
    except FileNotFoundError:  # It has just been pruned.
        data = b""
    return np.frombuffer(data, _LINE, len(data) // _LINE.itemsize)


def _checksum(file: Path, lines: bytes) -> bytes:
    return hashlib.sha256(file_sha256(file).encode() + lines).digest()


def file_sha256(path: Path) -> str:
    """A process reads an unchanged file once."""
    facts = path.stat()
    return _sha256(path, facts.st_ino, facts.st_size, facts.st_mtime_ns)


@lru_cache(maxsize=2**17)
def _sha256(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
