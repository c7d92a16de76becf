"""Sequences that may be too long for memory, in temporary files."""

import heapq
import pickle
from collections.abc import Iterable, Iterator
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import Any, TypeVar

Item = TypeVar("Item")
_BLOCK, _RUN = 128, 2**15
_BYTES_IN_MEMORY = 2**16


def spooled(items: Iterable[Item]) -> Iterator[Item]:
    """Take all the items now, and give them back once."""
    file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
    items, blocks = iter(items), 0
    while block := list(islice(items, _BLOCK)):
        pickle.dump(block, file)
        blocks += 1

    def read() -> Iterator[Item]:
        with file:
            file.seek(0)
            for _ in range(blocks):
                yield from pickle.load(file)

    return read()


def sorted_on_disk(items: Iterable[Any]) -> Iterator[Any]:
    """An external merge sort. It takes all the items now, and a few stay in memory."""
    items, runs = iter(items), []
    while len(run := sorted(islice(items, _RUN))) == _RUN:
        runs.append(spooled(run))
    return heapq.merge(*runs, run)
