"""`predict --out`: a file of rows that the same command continues after a kill.

New rows are first committed to the journal, together with the files that they are for, and only
then appended. So after a kill the file lacks at most the end of the journal's `tail`.
"""

import logging
import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from app.predicting.formats import Format, Json
from app.predicting.journal import Journal, Settings, State, header_checksum, open_journal
from scaleproof.errors import UserError
from scaleproof.images.blank import LevelCounts
from scaleproof.inference.batches import Input, Result
from scaleproof.inference.inputs import stamp_of
from scaleproof.wording import counted

_SECONDS_BETWEEN_COMMITS = 0.5
_log = logging.getLogger(__name__)


class OutFile:
    def __init__(self, file: BinaryIO, journal: Journal, state: State, form: Format) -> None:
        self._file, self._journal, self._state, self._form = file, journal, state, form
        self._has_rows = state.length + len(state.tail) > len(form.opening)
        self._waiting: list[str] = []
        self._damage: Result | None = None
        self._append()

    def is_done(self, name: str) -> bool:
        return self._journal.find(name) is not None

    def pending(
        self, fail: Callable[[str], None], inputs: Iterator[Input], levels: LevelCounts
    ) -> Iterator[Input]:
        """The inputs that have no rows yet, and the rest of any video that was begun."""
        finished = 0
        for each in inputs:
            if not (done := self._journal.find(each.image)):
                yield each
                continue
            stamp = stamp_of(each.image) or done.stamp
            # A download may reserve the video's full size at its start.
            may_have_grown = done.next_frame is not None and stamp[0] >= done.stamp[0]
            if stamp != done.stamp and not (
                may_have_grown and header_checksum(each.image) == done.header
            ):
                fail(
                    f"{each.image} has changed since its rows were written to {self._file.name}. "
                    "To classify it again, give another --out"
                )
                continue
            if done.problem:
                fail(done.problem)
            if done.levels:
                levels.add(each.image, done.levels)
            if done.is_finished and stamp == done.stamp:
                finished += 1
            else:
                yield each._replace(first_frame=done.next_frame)
        if finished:
            _log.info("%s has the rows of %s already.", self._file.name, counted(finished, "file"))

    def write(self, result: Result) -> None:
        """What could not be read is not recorded, so the next command tries it again."""
        if result.problem:
            self._damage = result
            return
        lost, self._damage, problem = self._damage, None, None
        if lost and lost.frame is not None and lost.position == result.position:
            if result.frame is None:  # A video that ends in damage may be a partial copy.
                return
            problem = f"Cannot classify {lost.path}: {lost.problem}"
        if self._journal.add(result, problem) and result.value:
            text = self._form.text(result.path or "", result.value)
            self._waiting.append(self._form.separator * self._has_rows + text)
            self._has_rows = True
        if time.monotonic() - self._committed > _SECONDS_BETWEEN_COMMITS:
            self.commit()

    def commit(self) -> None:
        settings, length, checksum, tail = self._state
        rows, self._waiting = "".join(self._waiting).encode(errors="surrogateescape"), []
        self._state = State(settings, length + len(tail), zlib.crc32(tail, checksum), rows)
        self._append()

    def _append(self) -> None:
        self._journal.commit(self._state)
        self._file.seek(self._state.length)
        self._file.truncate()
        self._file.write(self._state.tail + self._form.closing.encode())
        self._file.flush()
        os.fsync(self._file.fileno())
        self._committed = time.monotonic()


@contextmanager
def open_out_file(path: Path, form: Format, settings: Settings) -> Iterator[OutFile]:
    """A new file, or one that `predict` began with the same `settings`. Any other is refused."""
    progress = path.with_name(f"{path.name}.progress")
    if path.exists() and not path.is_file():
        raise UserError(f"--out {path} is not a file. Give a name such as answers.csv.")
    other = UserError(
        f"{path} exists, and no {progress.name} beside it says that predict wrote it. Give "
        "another --out, or delete it."
    )
    if path.exists() and path.stat().st_size and not progress.exists():
        raise other
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_journal(progress) as journal, path.open("r+b" if path.exists() else "w+b") as file:
        state = fresh = State(settings, 0, 0, form.opening.encode())
        if path.stat().st_size:
            if not (stored := journal.state()):
                raise other
            if not journal.is_empty():
                _check_settings(path, (state := stored).settings, settings)
            if not _is_as_written(file, stored):
                raise UserError(
                    f"{path} has changed since predict wrote it, so it cannot be continued. Give "
                    "another --out, or delete it to start anew."
                )
        if state is fresh:
            file.truncate(0)
            journal.clear()
        out = OutFile(file, journal, state, form)
        try:
            yield out
        except UserError:  # It comes between two results. Ctrl-C could come within one.
            out.commit()
            raise
        out.commit()


def _check_settings(path: Path, before: Settings, now: Settings) -> None:
    for name, (value, shown) in now.items():
        earlier, then = before.get(name, (None, "none"))
        if earlier != value:
            change = f"{then}, and now {shown}" if then != shown else f"{then} has changed"
            raise UserError(
                f"{path} was begun with another {name}: {change}. To go on, use the same as "
                "before. Otherwise give another --out, or delete the file."
            )


def _is_as_written(file: BinaryIO, state: State) -> bool:
    left, checksum = state.length, 0
    while left and (block := file.read(min(left, 2**20))):
        left, checksum = left - len(block), zlib.crc32(block, checksum)
    # A power cut can leave zeros for the last write.
    rest = file.read(len(state.tail) + 2**10).rstrip(b"\0")
    closing = Json.closing.encode()  # After a kill, that of the commit before may still be there.
    is_begun = (state.tail + closing).startswith(rest) or rest == closing
    return not left and checksum == state.checksum and is_begun and not file.read(1)
