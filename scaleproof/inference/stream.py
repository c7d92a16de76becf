"""Running a model over any number of images and videos, in order and in flat memory."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from scaleproof.cluster import ordered_stream
from scaleproof.errors import UserError
from scaleproof.images.blank import LevelCounts
from scaleproof.inference.batches import BatchReader, Input, Result, grouped
from scaleproof.inference.classifier import Classifier
from scaleproof.inference.inputs import each_image, stamp_of
from scaleproof.progress import track
from scaleproof.spool import spooled
from scaleproof.videos import duration, is_video
from scaleproof.wording import counted

_BATCHES_PER_TASK = 4
_FILES_PER_NOTE = 100_000
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading:
    fail: Callable[[str], None]
    """Is told of each image, video or folder that cannot be read, and may raise."""
    every: float | None = 1.0
    """The seconds between a video's frames. With None, each input must be one image."""
    progress: bool = True
    pending: Callable[[Iterator[Input], LevelCounts], Iterator[Input]] | None = None
    """Leaves out what an earlier command has done, and counts its levels."""


def results(
    model: Classifier,
    images: Any,
    prepare: Callable[[int, np.ndarray], Any],
    answer: Callable[[list[Any]], Iterable[Any]],
    reading: Reading,
) -> Iterator[Result]:
    """Each image is `prepare`d, and `answer` turns a batch of those into the results' values.

    After the last result, a `UserError` is raised if transparency or a narrow 16-bit range hid
    the pictures.
    """
    size, channels, every = model.batch_size, model.input_shape[-1], reading.every or 0
    levels, others = LevelCounts(), Counter[str]()
    inputs: Iterator[Input] = (
        Input(at, image, 0 if every and isinstance(image, str) and is_video(image) else None)
        for at, image in enumerate(each_image(images, channels, others, reading.fail))
    )
    if reading.pending:
        inputs = reading.pending(inputs, levels)
    inputs, total = _with_total(inputs, images, every) if reading.progress else (inputs, 0)
    reader = BatchReader(prepare, channels, size, every, os.getcwd())  # noqa: PTH109

    def answered(some: Iterable[Input]) -> Iterator[Result]:
        for batch in reader.batches(some):
            if read := [result for result in batch if result.levels]:
                for result, value in zip(read, answer([x.value for x in read]), strict=True):
                    result.value = value
            yield from batch

    split = partial(grouped, size=size * _BATCHES_PER_TASK)
    with track("Classifying", total) if total > size else nullcontext(int) as advance:
        for result in ordered_stream(answered, inputs, split):
            name = result.path or f"image {result.position}"
            if result.problem:
                _check_shared(result)
                reading.fail(f"Cannot classify {name}: {result.problem}")
            elif result.levels:
                levels.add(name, result.levels)
            yield result
            advance(bool(result.problem or result.levels))
    _report(levels, others)


def _with_total(inputs: Iterator[Input], images: Any, every: float) -> tuple[Iterator[Input], int]:
    """Files are all listed first, to count them. The total is 0 where it is not known."""
    is_many = isinstance(images, Collection) and not isinstance(images, str | bytes)
    is_many = is_many and getattr(images, "ndim", 1) in (1, 4)
    if not all(isinstance(each, str | os.PathLike) for each in (images if is_many else [images])):
        return inputs, len(images) if is_many else 0
    total = 0

    def counting() -> Iterator[Input]:
        nonlocal total
        for listed, each in enumerate(inputs, 1):
            if not listed % _FILES_PER_NOTE:
                _log.info("Listed %s.", counted(listed, "file"))
            frames = 0 if each.first_frame is None else ceil(duration(each.image) / every)
            total += max(frames - (each.first_frame or 0), 1)
            yield each

    return spooled(counting()), total


def _check_shared(failed: Result) -> None:
    """Stop if only a cluster's worker finds no such file, since it would fail on all the rest."""
    if failed.file and not failed.stamp and stamp_of(failed.file):
        raise UserError(
            f"A worker could not find {os.path.abspath(failed.file)}. "  # noqa: PTH100
            "With --cluster, every machine needs the files at the same path."
        )


def _report(levels: LevelCounts, others: Counter[str]) -> None:
    if others:
        files = counted(others.total(), "file")
        kinds = (f"{n:,} {suffix or 'with no suffix'}" for suffix, n in others.most_common(9))
        note = "Passed over %s in no supported image or video format (%s)."
        _log.warning(note, files, ", ".join(kinds))
    levels.check_visible("those classified", may_be_dark=True)
    count, names = levels.among(lambda own: own.is_hidden or own.low == own.high)
    if count:
        _log.warning("The label means nothing for %s: %s.", counted(count, "blank image"), names)
