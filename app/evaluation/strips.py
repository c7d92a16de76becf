"""Strips of one image at every scale, with a model's answer for each copy."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from app.evaluation.answers import Answers
from app.evaluation.predictions import pixels_of
from app.evaluation.selection import Images
from app.evaluation.style import figure
from pipelines.prepared import PreparedData

_THUMBNAIL = (212, 212)
_COARSE = 64


@dataclass(frozen=True)
class Copy:
    scale: int
    picture: Image.Image
    predicted: str
    probability: float
    correct: bool

    @property
    def is_coarse(self) -> bool:
        """Small enough that its single pixels are worth seeing."""
        return max(self.picture.size) <= _COARSE

    def webp(self) -> bytes:
        file = io.BytesIO()
        self.picture.save(file, "webp", lossless=self.is_coarse, method=0)
        return file.getvalue()


@dataclass(frozen=True)
class Strip:
    source: str
    true_class: str
    copies: list[Copy]
    """From the smallest scale to the largest."""


def first_of_each_class(labels: np.ndarray, count: int) -> list[int]:
    """Images chosen without a look at the answers: each class's first, then its second."""
    ranks = np.full(len(labels), count)
    for label in np.unique(labels)[:count]:
        members = np.flatnonzero(labels == label)[:count]
        ranks[members] = range(len(members))
    return np.lexsort((labels, ranks))[:count].tolist()


def cut_strips(
    answers: Answers, data: PreparedData, images: Images, numbers: Sequence[int]
) -> list[Strip]:
    """Read the scored images with these numbers back from the records, as the model saw them."""
    if not numbers:
        return []
    names = data.class_names
    strips = [Strip(images.sources[at], names[images.labels[at]], []) for at in numbers]
    positions = np.flatnonzero(images.chosen)[list(numbers)].tolist()
    for scale, records in sorted(data.scaled(images.split, answers.protocol).items()):
        (row,) = answers.rows(scale)
        for strip, at, pixels in zip(strips, numbers, pixels_of(records, positions), strict=True):
            picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
            picture.thumbnail(_THUMBNAIL)
            predicted, probability = answers.predicted[row, at], answers.probability[row, at]
            correct = answers.correct[row, at]
            strip.copies.append(Copy(scale, picture, names[predicted], probability, correct))
    return strips


def plot_strips(strips: Sequence[Strip], path: Path) -> Path:
    """The strips as one sheet, with wrong answers framed in red."""
    scales = [copy.scale for copy in strips[0].copies]
    with figure(path, height=len(strips) + 0.3, width=len(scales)) as drawing:
        axes = drawing.subplots()
        for row, strip in enumerate(strips):
            for column, copy in enumerate(strip.copies):
                across, down = 0.45 * np.array(copy.picture.size) / max(copy.picture.size)
                left, right, bottom, top = column - across, column + across, row + down, row - down
                pixels = np.asarray(copy.picture.convert("RGB"))
                axes.imshow(pixels, extent=(left, right, bottom, top))
                if not copy.correct:
                    corners = [left, right, right, left], [top, top, bottom, bottom]
                    axes.fill(*corners, fill=False, edgecolor="#d93a3a", linewidth=2)
        axes.set(xlim=(-0.5, len(scales) - 0.5), ylim=(len(strips) - 0.5, -0.5), yticks=[])
        axes.set_xticks(range(len(scales)), [f"{scale}%" for scale in scales])
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        axes.spines[:].set_visible(False)
    return path
