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
from typing import Any

import numpy as np

from app.inference import labels
from app.inference.classifier import Classifier
from app.inference.inputs import each_image, opened
from pipelines.images import UnreadableImageError, with_channels
from pipelines.images.blank import Levels, check_visible
from pipelines.progress import track
from pipelines.wording import counted, some

Row = dict[str, Any]
"""An image's `index` and `path`, a `label`, its `probability`, and the model's further outputs."""

_log = logging.getLogger(__name__)


def classify(
    model: Classifier, images: Any, top_k: int, fail: Callable[[str], None], progress: bool = True
) -> Iterator[Row]:
    """Yield `top_k` rows an image, in order.

    `fail` is told of each image or folder that cannot be read, and may raise. After the last
    row, a `UserError` is raised if transparency or a narrow 16-bit range hid the pictures.
    """
    size, channels = model.batch_size, model.input_shape[-1]
    levels: dict[str, Levels] = {}
    others: Counter[str] = Counter()
    listed: Iterable[Any] = each_image(images, channels, others, fail)
    if isinstance(images, os.PathLike | Sequence) or getattr(images, "ndim", 0) == 1:
        listed = list(listed)  # all in memory already, or only names
    total = length_hint(listed) or (len(images) if getattr(images, "ndim", 0) == 4 else 0)
    tracker = track("Classifying", total) if progress and total > size else nullcontext(int)

    def read(image: Any) -> tuple[np.ndarray, Levels] | str:
        try:
            decoded = opened(image)
            pixels = decoded.pixels()
        except UnreadableImageError as error:
            return str(error)
        own = Levels.of(decoded, pixels)
        del decoded  # It is larger than the pixels.
        return model.fitted(with_channels(pixels, channels)), own

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool, tracker as advance:
        # Files are read in threads. Arrays are read at once, since a generator may reuse its own.
        started = (
            (at, str(image), pool.submit(read, image))
            if isinstance(image, Path)
            else (at, None, read(image))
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
                    pixels, levels[name] = result
                    batch.append(({"index": at, "path": path}, pixels))
            if batch:
                yield from _rows(model, batch, top_k)
            advance(len(waiting))
    _check(levels, others)


def _rows(model: Classifier, batch: list[tuple[Row, np.ndarray]], top_k: int) -> Iterator[Row]:
    outputs = model.outputs([pixels for _, pixels in batch])
    names, probabilities = labels.ranked(outputs, model.class_names, top_k)
    further = sorted(outputs.keys() - {"probabilities", "label", "embedding"})
    for at, (image, _) in enumerate(batch):
        rest = {name: outputs[name][at].tolist() for name in further}
        for label, probability in zip(names[at], probabilities[at].tolist(), strict=True):
            yield image | {"label": label, "probability": probability} | rest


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
