"""Image files as a source: each is checked once, and decoded again when records need it."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd

from pipelines.atomic import atomic_file
from pipelines.budget import Budget
from pipelines.examples import Content, Example, as_table
from pipelines.records.cache import cache_key, cache_root, locked, mark_used
from pipelines.settings import DataSettings
from pipelines.sources.labels import number_classes
from pipelines.sources.source import DECODERS, Source
from pipelines.splits.signatures import signatures_of
from scaleproof.errors import UserError
from scaleproof.images import (
    MAX_PIXELS,
    ImageData,
    UnreadableImageError,
    pixel_count,
    with_channels,
)
from scaleproof.images.blank import Levels, check_visible
from scaleproof.progress import track
from scaleproof.wording import counted, itemized, some

CONTENTS_VERSION = 3
"""Part of the cache key. Raise it when the decoder gives other pixels for the same file."""

MEND_OR_SKIP = "Mend or remove them, or pass --skip-unreadable to go on without them."
_FILES_AT_ONCE = 512
_log = logging.getLogger(__name__)


class _Checked(NamedTuple):
    """What decoding a file showed."""

    content: Content
    levels: Levels
    damage: str
    was_refused: bool
    """Releases up to 0.4 could not read it."""
    signature: bytes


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
    file_hashes, checked, problems = _inspect(location, len(listed), read, settings)
    _report([f"{listed[row].source}: {why}" for row, why in problems.items()], location, settings)

    examples = as_table(listed).assign(label=labels).drop(index=list(problems))
    if empty := set(range(len(class_names))) - set(examples["label"]):
        names = some((class_names[label] for label in sorted(empty)), 20)
        raise UserError(f"No readable images in class {names}. Add some, or remove the class.")
    kept = [checked[file_hashes[row]] for row in examples.index]
    if settings.rules.input_checks:
        check_visible([file.levels for file in kept], examples["source"].tolist(), location)
    found = pd.DataFrame([file.content for file in kept], examples.index)
    found["signature"] = [file.signature for file in kept]

    def load(row: int, channels: int) -> np.ndarray:
        try:
            data = read(row)
        except OSError:
            data = b""
        if _file_hash(data) != file_hashes[row]:
            raise UserError(f"{listed[row].source} changed while in use. Run the command again.")
        return with_channels(ImageData(data).pixels(), channels)

    return Source(title, location, class_names, examples.assign(**found), load, is_photos=True)


def _inspect(
    location: str, count: int, read: Callable[[int], bytes], settings: DataSettings
) -> tuple[list[str], dict[str, _Checked], dict[int, str]]:
    """Each file's hash, the findings for each hash, and what is wrong with the broken files.

    Every file is read, since sizes and dates can miss a change, but only new ones are decoded.
    """
    memo = cache_root() / "contents" / f"{cache_key(CONTENTS_VERSION, location)}.msgpack"
    mark_used([memo])
    remembered = _recall(memo)
    checked: dict[str, _Checked] = {}
    budget = Budget(MAX_PIXELS // 2)
    problems: dict[int, str] = {}

    def inspect(row: int) -> str:
        try:
            data = read(row)
            key = _file_hash(data)
            if not (file := remembered.get(key)):
                with budget.holding(pixel_count(data)):
                    file = _check(data)
            checked[key] = file
            if why := _refusal(file, settings):
                problems[row] = why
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
    if not checked.keys() <= remembered.keys():
        # It only saves time, and the cache may be read-only.
        with suppress(UserError), locked(memo.parent), atomic_file(memo) as scratch:
            scratch.write_bytes(msgspec.msgpack.encode(checked))
    return file_hashes, checked, dict(sorted(problems.items()))


def _check(data: bytes) -> _Checked:
    image = ImageData(data)
    # Stored runs know the images that they saw by the digest of the uncorrected pixels.
    digest, was_refused = "", False
    if image.is_corrected:
        uncorrected = image.uncorrected()
        was_refused = uncorrected is None
        digest = "" if uncorrected is None else Content.of(uncorrected).digest
        del uncorrected
    pixels = image.pixels()
    content = Content(digest, *pixels.shape) if digest else Content.of(pixels)
    levels = Levels.of(image, pixels)
    return _Checked(content, levels, image.damage, was_refused, *signatures_of([pixels]))


def _refusal(file: _Checked, settings: DataSettings) -> str:
    """Why the file is unusable, if it is. A run of format 1 keeps exactly the files it had."""
    if settings.rules.input_checks:
        return file.damage
    if file.was_refused and settings.skip_unreadable:
        return file.damage or "the release that began this run could not read it"
    return file.damage if file.was_refused else ""


def _recall(memo: Path) -> dict[str, _Checked]:
    try:
        return msgspec.msgpack.decode(memo.read_bytes(), type=dict[str, _Checked])
    except (OSError, msgspec.DecodeError):
        return {}


def _file_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _report(problems: list[str], location: str, settings: DataSettings) -> None:
    heading = f"{counted(len(problems), 'image')} of {location}"
    if problems and not settings.skip_unreadable:
        raise UserError(f"Cannot read {heading}:{itemized(problems)}\n{MEND_OR_SKIP}")
    if problems:
        _log.warning("Skipping %s that cannot be read:%s", heading, itemized(problems))
