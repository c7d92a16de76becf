"""Classifying files, folders and Python's images in batches, for `predict` and `Model.predict`."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from itertools import islice
from operator import length_hint
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from scaleproof.images import UnreadableImageError, with_channels
from scaleproof.images.blank import Levels, check_visible
from scaleproof.inference import labels
from scaleproof.inference.classifier import Classifier, Outputs
from scaleproof.inference.inputs import each_image, opened
from scaleproof.inference.objects import OBJECTS, with_objects
from scaleproof.progress import track
from scaleproof.wording import counted, some

Row = dict[str, Any]
"""An image's `index` and `path`, a `label`, its `probability`, and the model's further outputs."""
Kept = TypeVar("Kept")
CORNERS = ("xmin", "ymin", "xmax", "ymax")

_log = logging.getLogger(__name__)


def classify(
    model: Classifier,
    images: Any,
    top_k: int,
    fail: Callable[[str], None],
    progress: bool = True,
    min_probability: float | None = None,
) -> Iterator[Row]:
    """Yield `top_k` rows an image, in order. `fail` is as for `read_batches`."""
    for batch in read_batches(model, images, lambda _, x: model.fitted(x), fail, progress):
        outputs = _outputs(model, [pixels for _, pixels in batch], min_probability)
        names, probabilities = labels.ranked(outputs, model.class_names, top_k)
        further = sorted(outputs.keys() - {"probabilities", "label", "embedding", *OBJECTS})
        for at, (image, _) in enumerate(batch):
            rest = {name: outputs[name][at].tolist() for name in further}
            for label, probability in zip(names[at], probabilities[at].tolist(), strict=True):
                yield image | {"label": label, "probability": probability} | rest


def find_objects(
    model: Classifier,
    images: Any,
    fail: Callable[[str], None],
    progress: bool = True,
    min_probability: float | None = None,
) -> Iterator[Row]:
    """Yield a row an object, the most certain first, or one with only the path if there is none."""

    def with_size(_: int, pixels: np.ndarray) -> tuple[np.ndarray, tuple[int, ...]]:
        return model.fitted(pixels), pixels.shape[1::-1]  # A very large photo is reduced.

    for batch in read_batches(model, images, with_size, fail, progress):
        outputs = _outputs(model, [pixels for _, (pixels, _) in batch], min_probability)
        for at, (image, (_, size)) in enumerate(batch):
            boxes, names, probabilities = (outputs[name][at] for name in OBJECTS)
            corners = np.round(boxes.astype(float) * np.tile(size, 2), 2).tolist()
            for k in np.flatnonzero(probabilities):
                found = {"label": names[k], "probability": float(probabilities[k])}
                yield image | found | dict(zip(CORNERS, corners[k], strict=True))
            if not probabilities.any():
                yield image


def _outputs(model: Classifier, images: list[np.ndarray], min_probability: float | None) -> Outputs:
    shapes = [pixels.shape for pixels in images]
    return with_objects(model, model.outputs(images), shapes, min_probability)


def read_batches(
    model: Classifier,
    images: Any,
    keep: Callable[[int, np.ndarray], Kept],
    fail: Callable[[str], None],
    progress: bool = True,
) -> Iterator[list[tuple[Row, Kept]]]:
    """Yield each image's `index` and `path`, and what `keep` makes of its index and its pixels.

    `fail` is told of each image or folder that cannot be read, and may raise. After the last
    batch, a `UserError` is raised if transparency or a narrow 16-bit range hid the pictures.
    """
    size, channels = model.batch_size, model.input_shape[-1]
    levels: dict[str, Levels] = {}
    others: Counter[str] = Counter()
    listed: Iterable[Any] = each_image(images, channels, others, fail)
    if isinstance(images, os.PathLike | Sequence) or getattr(images, "ndim", 0) == 1:
        listed = list(listed)  # all in memory already, or only names
    total = length_hint(listed) or (len(images) if getattr(images, "ndim", 0) == 4 else 0)
    tracker = track("Classifying", total) if progress and total > size else nullcontext(int)

    def read(at: int, image: Any) -> tuple[Kept, Levels] | str:
        try:
            decoded = opened(image)
            pixels = decoded.pixels()
        except UnreadableImageError as error:
            return str(error)
        own = Levels.of(decoded, pixels)
        del decoded  # It is larger than the pixels.
        return keep(at, with_channels(pixels, channels)), own

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool, tracker as advance:
        # Files are read in threads. Arrays are read at once, since a generator may reuse its own.
        started = (
            (at, str(image), pool.submit(read, at, image))
            if isinstance(image, Path)
            else (at, None, read(at, image))
            for at, image in enumerate(listed)
        )
        while waiting := list(islice(started, size)):
            batch = []
            for at, path, reading in waiting:
                name = path or f"image {at}"
                result = reading.result() if isinstance(reading, Future) else reading
                if isinstance(result, str):
                    fail(f"Cannot classify {name}: {result}")
                else:
                    kept, levels[name] = result
                    batch.append(({"index": at, "path": path}, kept))
            if batch:
                yield batch
            advance(len(waiting))
    _check(levels, others)


def _check(levels: dict[str, Levels], others: Counter[str]) -> None:
    if others:
        files = counted(others.total(), "file")
        kinds = (f"{n:,} {suffix or 'with no suffix'}" for suffix, n in others.most_common(9))
        _log.warning("Passed over %s in no supported image format (%s).", files, ", ".join(kinds))
    if levels:
        check_visible(list(levels.values()), list(levels), "those classified", may_be_dark=True)
    if blank := [name for name, own in levels.items() if own.is_hidden or own.low == own.high]:
        count = counted(len(blank), "blank image")
        _log.warning("The label means nothing for %s: %s.", count, some(blank, 3))
