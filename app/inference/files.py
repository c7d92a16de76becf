"""Classifying files and folders in batches, and writing the rows as they come."""

import csv
import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np

from app.inference.classifier import Classifier
from pipelines.cells import as_text
from pipelines.errors import UserError
from pipelines.images import UnreadableImageError, undamaged, with_channels
from pipelines.images.blank import Levels, check_visible
from pipelines.listing import files_below, is_image
from pipelines.progress import track

_log = logging.getLogger(__name__)


class Row(NamedTuple):
    path: str
    label: str
    probability: float
    scout: dict[str, Any]
    """The image's `scale` and `box`, if the model gives them."""


class FileClassifier:
    """Names each path that it cannot read in a warning, counts it, and goes on."""

    def __init__(self, predictor: Classifier, top_k: int = 1, progress: bool = False) -> None:
        self._predictor = predictor
        self._top_k = top_k
        self._progress = progress
        self._levels: dict[str, Levels] = {}
        self.failures = 0

    def rows(self, paths: Sequence[Path]) -> Iterator[Row]:
        """The likeliest classes of each image, in the order of `paths`."""
        files = [file for path in paths for file in self._files(path)]
        size = self._predictor.batch_size
        tracker = track("Classifying", len(files)) if self._progress else nullcontext(int)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool, tracker as advance:
            for start in range(0, len(files), size):
                batch = files[start : start + size]
                images = []
                for file, image in zip(batch, pool.map(self._read, batch), strict=True):
                    if isinstance(image, str):
                        self._fail(file, image)
                    else:
                        images.append((file, image))
                yield from self._classify(images)
                advance(len(batch))
        self._check_visible()

    def _check_visible(self) -> None:
        """Refuse the answers for files that lose their picture to 16 bits or to transparency."""
        if names := sorted(self._levels):
            levels = [self._levels[name] for name in names]
            check_visible(levels, names, "those classified", may_be_dark=True)

    def _files(self, path: Path) -> list[Path]:
        if not path.is_dir():
            return [path]
        try:
            names = [name for name in files_below(path) if is_image(name)]
        except (OSError, UserError) as error:
            self._fail(path, str(error))
            return []
        if not names:
            self._fail(path, "the folder holds no images")
        return [path / name for name in names]

    def _read(self, file: Path) -> np.ndarray | str:
        try:
            image = undamaged(file)
            pixels = image.pixels()
        except UnreadableImageError as error:
            return str(error)
        self._levels[str(file)] = Levels.of(image, pixels)
        del image  # It is larger than the pixels.
        return self._predictor.fitted(with_channels(pixels, self._predictor.input_shape[-1]))

    def _fail(self, path: Path, reason: str) -> None:
        self.failures += 1
        _log.warning("Cannot classify %s: %s", path, reason)

    def _classify(self, images: list[tuple[Path, np.ndarray]]) -> Iterator[Row]:
        if not images:
            return
        outputs = self._predictor.outputs([image for _, image in images])
        further: list[str] = [name for name in ("scale", "box") if name in outputs]
        for at, (file, _) in enumerate(images):
            probabilities = outputs["probabilities"][at]
            scout = {name: outputs[name][at].astype(float).round(4).tolist() for name in further}
            for label in np.argsort(-probabilities, kind="stable")[: self._top_k]:
                name = self._predictor.class_names[label]
                yield Row(str(file), name, round(float(probabilities[label]), 6), scout)


def write_csv(rows: Iterable[Row], output: TextIO) -> None:
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(Row._fields[:-1])
    for row in rows:
        writer.writerow((as_text(row.path), as_text(row.label), f"{row.probability:.6f}"))


def write_json(rows: Iterable[Row], output: TextIO) -> None:
    output.write("[")
    try:
        for index, row in enumerate(rows):
            fields = row._asdict()
            fields |= fields.pop("scout")
            output.write(f"{',' if index else ''}\n  {json.dumps(fields)}")
    except UserError:  # It comes after the last row.
        output.write("\n]\n")
        raise
    output.write("\n]\n")
