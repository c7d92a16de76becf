"""Image files as a source: each is checked once, and decoded again when records need it."""

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from pipelines.atomic import write_text
from pipelines.cache import cache_key, cache_root, locked
from pipelines.errors import UserError
from pipelines.examples import Content, Example, as_table
from pipelines.images import UnreadableImageError, decode
from pipelines.progress import track
from pipelines.settings import DataSettings
from pipelines.sources.labels import number_classes
from pipelines.sources.source import DECODERS, Source
from pipelines.wording import counted, some

CONTENTS_VERSION = 1
"""Part of the cache key. Raise it when the decoder gives other pixels for the same file."""

_FILES_AT_ONCE = 512
_log = logging.getLogger(__name__)


def source_from_files(
    title: str,
    location: str,
    listed: Sequence[Example],
    read: Callable[[int], bytes],
    settings: DataSettings,
) -> Source:
    """Check every file, whose bytes `read` gives by position, and list the broken ones."""
    class_names, labels = number_classes(
        [example.label for example in listed], settings.class_names
    )
    file_hashes, contents, problems = _inspect(location, len(listed), read)
    _report([f"{listed[row].source}: {why}" for row, why in problems.items()], location, settings)

    examples = as_table(listed).assign(label=labels).drop(index=list(problems))
    if empty := set(range(len(class_names))) - set(examples["label"]):
        names = some((class_names[label] for label in sorted(empty)), 20)
        raise UserError(f"No readable images in class {names}. Add some, or remove the class.")
    found = pd.DataFrame([contents[file_hashes[row]] for row in examples.index], examples.index)

    def load(row: int, channels: int) -> np.ndarray:
        try:
            data = read(row)
        except OSError:
            data = b""
        if _file_hash(data) != file_hashes[row]:
            raise UserError(f"{listed[row].source} changed while in use. Run the command again.")
        return decode(data, channels)

    return Source(title, location, class_names, examples.assign(**found), load, is_photos=True)


def _inspect(
    location: str, count: int, read: Callable[[int], bytes]
) -> tuple[list[str], dict[str, Content], dict[int, str]]:
    """Each file's hash, the content for each hash, and what is wrong with the broken files.

    Every file is read, since sizes and dates can miss a change, but only new ones are decoded.
    """
    memo = cache_root() / "contents" / f"{cache_key(CONTENTS_VERSION, location)}.json"
    remembered = _recall(memo)
    contents: dict[str, Content] = {}
    problems: dict[int, str] = {}

    def inspect(row: int) -> str:
        try:
            data = read(row)
            key = _file_hash(data)
            contents[key] = remembered.get(key) or Content.of(decode(data))
        except OSError as error:
            problems[row] = error.strerror or str(error)
        except UnreadableImageError as error:
            problems[row] = str(error)
        else:
            return key
        return ""

    file_hashes = []
    with track("Checking images", count) as advance, ThreadPoolExecutor(DECODERS) as pool:
        for start in range(0, count, _FILES_AT_ONCE):
            for key in pool.map(inspect, range(start, min(start + _FILES_AT_ONCE, count))):
                file_hashes.append(key)
                advance(1)
    if contents != remembered:
        with locked(memo.parent):
            write_text(memo, json.dumps(contents))
    return file_hashes, contents, dict(sorted(problems.items()))


def _recall(memo: Path) -> dict[str, Content]:
    try:
        return TypeAdapter(dict[str, Content]).validate_json(memo.read_bytes())
    except (OSError, ValueError):
        return {}


def _file_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _report(problems: list[str], location: str, settings: DataSettings) -> None:
    if not problems:
        return
    heading = f"{counted(len(problems), 'image')} of {location}"
    listing = "".join(f"\n  {problem}" for problem in problems)
    if not settings.skip_unreadable:
        raise UserError(
            f"Cannot read {heading}:{listing}\n"
            "Mend or remove them, or pass --skip-unreadable to go on without them."
        )
    _log.warning("Skipping %s that cannot be read:%s", heading, listing)
