"""The SQLite file in which `predict --out` records what it has done."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from scaleproof.errors import UserError
from scaleproof.images.blank import Levels
from scaleproof.inference.batches import Result

Settings = dict[str, tuple[Any, str]]
"""What decides the rows: by name, a value that JSON can hold, and what messages call it."""

_APPLICATION_ID = b"spj2"
"""Bytes 68 to 71 of the file. Change it with the tables."""
_HEADER_BYTES = 2048
_TABLES = f"""
BEGIN EXCLUSIVE;
PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)};
CREATE TABLE IF NOT EXISTS state (settings TEXT, length INT, checksum INT, tail BLOB);
CREATE TABLE IF NOT EXISTS files (
    name BLOB PRIMARY KEY, place BLOB, size INT, time INT,
    next_frame INT, header INT, levels TEXT, problem TEXT, is_finished INT
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS places ON files (place);
COMMIT;
"""
_FIND = """
SELECT size, time, next_frame, header, levels, problem, is_finished FROM files
WHERE name = ?1 OR place = ?2 ORDER BY place = ?2 DESC
"""
_ADD = """
INSERT INTO files VALUES (
    coalesce((SELECT name FROM files WHERE place = ?2), ?1), ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?5 IS NULL
) ON CONFLICT (name) DO UPDATE
SET size = ?3, time = ?4, next_frame = coalesce(?5, next_frame), header = coalesce(?6, header),
    problem = coalesce(?8, problem), is_finished = ?5 IS NULL
WHERE next_frame IS NOT NULL AND (?5 IS NULL OR ?5 > next_frame)
"""


class State(NamedTuple):
    """The output file is `length` bytes with this CRC-32, and then should get the `tail`."""

    settings: Settings
    length: int
    checksum: int
    tail: bytes


class Done(NamedTuple):
    stamp: tuple[int, int]
    next_frame: int | None
    """Set for a video."""
    header: int | None
    """The video's `header_checksum`."""
    levels: Levels | None
    problem: str | None
    """Why one of a video's frames has no rows."""
    is_finished: bool


def header_checksum(video: str) -> int | None:
    """Of its first bytes, which stay the same while the rest is being copied."""
    with suppress(OSError), open(video, "rb") as file:  # noqa: PTH123
        return zlib.crc32(file.read(_HEADER_BYTES))
    return None


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._folder = os.getcwd()  # noqa: PTH109

    def state(self) -> State | None:
        found = self._database.execute("SELECT * FROM state").fetchone()
        return found and State(json.loads(found[0]), *found[1:])

    def is_empty(self) -> bool:
        return not self._database.execute("SELECT 1 FROM files LIMIT 1").fetchone()

    def clear(self) -> None:
        self._database.execute("DELETE FROM files")

    def find(self, name: str) -> Done | None:
        """By the path as it is printed, or as another spelling of the same place."""
        if not (found := self._database.execute(_FIND, self._keys(name)).fetchone()):
            return None
        size, time, next_frame, header, levels, problem, is_finished = found
        stored = (levels and Levels(*json.loads(levels)), problem and json.loads(problem))
        return Done((size, time), next_frame, header, *stored, bool(is_finished))

    def add(self, result: Result, problem: str | None = None) -> bool:
        """False if it is there already. It counts only after the next `commit`."""
        facts = (
            *(result.stamp or (0, 0)),
            None if result.frame is None else result.frame + 1,
            None if result.frame is None else header_checksum(result.file or ""),
            json.dumps(result.levels) if result.levels and result.frame is None else None,
            problem and json.dumps(problem),  # It names a file, which need not be valid UTF-8.
        )
        return self._database.execute(_ADD, (*self._keys(result.file or ""), *facts)).rowcount > 0

    def commit(self, state: State) -> None:
        self._database.execute("DELETE FROM state")
        values = (json.dumps(state.settings), *state[1:])
        self._database.execute("INSERT INTO state VALUES (?, ?, ?, ?)", values)
        self._database.commit()

    def _keys(self, name: str) -> tuple[bytes, bytes]:
        place = os.path.normpath(os.path.join(self._folder, name))  # noqa: PTH118
        return os.fsencode(name), os.fsencode(place)


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """Locked for as long as it is open. What was not committed is dropped."""
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if file.read(72)[68:] != _APPLICATION_ID:
                raise UserError(
                    f"{path} is in the way: predict keeps its progress under that name, and this "
                    "is another file. Move it, or give another --out."
                )
    try:
        with closing(sqlite3.connect(path.absolute(), timeout=0)) as database:
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            database.executescript(_TABLES)
            yield Journal(database)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise UserError(
                f"Another predict is using {path}. Let it finish, or give another --out."
            ) from error
        raise UserError(f"Cannot keep the progress in {path}: {error}.") from error
