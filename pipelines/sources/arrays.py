"""Images and labels held as arrays, in the layouts and number ranges that people save."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import compress
from math import prod
from typing import IO

import numpy as np

from pipelines.examples import Content, Example, as_table
from pipelines.settings import DataSettings
from pipelines.sources.choosing import choose_classes
from pipelines.sources.flags import FILE_FLAGS, refuse_flags
from pipelines.sources.known import recognise
from pipelines.sources.source import SPLITS, Source, Split
from pipelines.sources.spool import Spool
from pipelines.splits.signatures import signatures_of
from scaleproof.errors import UserError
from scaleproof.images import with_channels
from scaleproof.images.blank import Levels, check_visible
from scaleproof.images.ranges import FROM_16_BITS, factor_to_8_bits, in_8_bits
from scaleproof.wording import some

_CHUNK_BYTES = 4 * 2**20
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredArray:
    """An array in a file, read a few rows at a time so that its size does not matter."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    header_bytes: int
    fortran_order: bool = False

    def chunks(self) -> Iterator[np.ndarray]:
        count, row = self.shape[0], self.shape[1:]
        row_bytes = prod(row) * self.dtype.itemsize
        step = count if self.fortran_order else max(_CHUNK_BYTES // row_bytes, 1)
        with self.open() as file:
            file.read(self.header_bytes)
            for start in range(0, count, step):
                rows = min(step, count - start)
                data = file.read(rows * row_bytes)
                if len(data) < rows * row_bytes:
                    raise UserError(f"{self.name} is cut short. Copy or download it again.")
                values = np.frombuffer(data, self.dtype)
                yield values.reshape((rows, *row), order="F" if self.fortran_order else "C")
            file.read(1)  # Reaching the end makes a compressed file check its checksum.


def source_from_arrays(
    title: str,
    location: str | None,
    splits: Mapping[Split, tuple[StoredArray, StoredArray]],
    settings: DataSettings,
    *,
    is_published: bool = False,
) -> Source:
    """Check each split's (images, labels), and bring the pixels to 8 bits, channels last."""
    refuse_flags(settings, *FILE_FLAGS)
    spool = Spool()
    listed: list[Example] = []
    levels: list[Levels] = []
    for split in (split for split in SPLITS if split in splits):
        images, stored_labels = splits[split]
        split_labels = _labels(stored_labels)
        if listed and type(listed[0].label) is not type(split_labels[0]):
            raise UserError(f"{stored_labels.name} and the other labels mix text with numbers.")
        contents = []
        for chunk, is_deep in _pixels(images, len(split_labels), stored_labels.name):
            ranges = zip(chunk.min((1, 2, 3)).tolist(), chunk.max((1, 2, 3)).tolist(), strict=True)
            levels += [Levels(low, high, is_deep) for low, high in ranges]
            spool.extend([image.tobytes() for image in chunk])
            contents += [Content.of(image) for image in chunk]
        for number, (label, content) in enumerate(zip(split_labels, contents, strict=True)):
            listed.append(Example(f"{split}/{number}", label, split, "", *content))
    examples, labels = as_table(listed), [example.label for example in listed]
    if settings.rules.input_checks:
        check_visible(levels, examples["source"].tolist(), location or title)
    pairs, is_test = list(zip(examples["digest"], labels, strict=True)), examples["split"] == "test"
    known, is_whole = recognise(compress(pairs, is_test), compress(pairs, ~is_test))
    if settings.class_names is None and known is None:
        _note_gaps(labels)
    named = replace(settings, class_names=settings.class_names or known)
    names, examples["label"] = choose_classes(labels, named, merge_spellings=not named.class_names)
    shapes = examples[["height", "width", "channels"]].to_numpy()

    def load(row: int, channels: int) -> np.ndarray:
        return with_channels(np.frombuffer(spool[row], np.uint8).reshape(shapes[row]), channels)

    if not (published := is_published or is_whole):
        examples["signature"] = signatures_of(load(row, 1) for row in examples.index)
    kept = examples[examples["label"] >= 0]
    return Source(title, location, names, kept, load, is_published=published)


def _pixels(images: StoredArray, count: int, labels_name: str) -> Iterator[tuple[np.ndarray, bool]]:
    """Chunks of uint8 (n, height, width, channels), and whether they were 16 bits deep."""
    shape = images.shape
    grey = len(shape) == 3
    channels_last = len(shape) == 4 and shape[3] in (1, 3)
    channels_first = len(shape) == 4 and shape[1] in (1, 3)
    if not (grey or channels_last or channels_first) or 0 in shape[1:]:
        raise UserError(
            f"{images.name} has shape {shape}. Save images as (count, height, width), or with "
            "an axis of 1 or 3 channels after the count or at the end."
        )
    if shape[0] != count:
        raise UserError(
            f"{images.name} has {shape[0]:,} images (its shape is {shape}), but {labels_name} has "
            f"{count:,} labels. Give one label for each image."
        )
    factor = _factor_to_8_bits(images)
    for stored in images.chunks():
        chunk = in_8_bits(stored, factor)
        chunk = chunk[..., None] if grey else chunk if channels_last else np.moveaxis(chunk, 1, 3)
        yield chunk, factor == FROM_16_BITS


def _factor_to_8_bits(images: StoredArray) -> float:
    if images.dtype == np.uint8:
        return 1
    if images.dtype.kind not in "buif":
        raise UserError(f"{images.name} holds {images.dtype}, not pixels. Save it as uint8.")
    ranges = np.array([(chunk.min(), chunk.max()) for chunk in images.chunks()], np.float64)
    if not np.isfinite(ranges).all():
        raise UserError(f"{images.name} holds NaN or infinite pixels. Mend or remove those images.")
    low, high = ranges.min(), ranges.max()
    if factor := factor_to_8_bits(images.dtype, low, high):
        return factor
    raise UserError(
        f"{images.name} has pixels from {low:g} to {high:g}. Save them from 0 to 255 or from "
        "0 to 1, without normalising: the model does that itself."
    )


def _labels(stored: StoredArray) -> list:
    if len(stored.shape) not in (1, 2) or 0 in stored.shape:
        raise UserError(f"{stored.name} has shape {stored.shape}. Give one label for each image.")
    labels = np.concatenate(list(stored.chunks()))
    if labels.ndim == 2 and 1 not in labels.shape:
        if not (np.isin(labels, (0, 1)).all() and ((labels == 1).sum(axis=1) == 1).all()):
            raise UserError(
                f"{stored.name} has shape {stored.shape} but is not one-hot. Give each image "
                "exactly one class."
            )
        labels = labels.argmax(axis=1)
    labels = labels.ravel()
    if labels.dtype.kind in "US":
        text = np.char.decode(labels, "utf-8", "replace") if labels.dtype.kind == "S" else labels
        labels = np.char.strip(text)
        wrong = labels == ""
    elif labels.dtype.kind in "buif":
        # -1 usually marks an image without a label, except in the two classes -1 and 1.
        signs = np.isin(labels, (-1, 1)).all()
        wrong = ~np.isfinite(labels) | (labels != np.floor(labels)) | ((labels < 0) & ~signs)
    else:
        raise UserError(f"{stored.name} holds {labels.dtype}. Save whole numbers or text.")
    if wrong.any():
        row = int(wrong.argmax())
        raise UserError(
            f"{stored.name} has the label {labels[row].item()!r} at position {row}. Labels are "
            "text or whole numbers from 0 up; remove the images that have none."
        )
    return labels.tolist() if labels.dtype.kind == "U" else labels.astype(np.int64).tolist()


def _note_gaps(labels: list) -> None:
    distinct = sorted(set(labels))
    if isinstance(distinct[0], int) and distinct != list(range(len(distinct))):
        _log.info(
            "The labels do not run from 0 without gaps. The classes are those that occur: %s.",
            some(distinct, 12),
        )
