"""Strips of one image at every scale, with a model's answer for each copy."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageOps

from app.evaluation.predictions import SCOUT_COLUMNS, is_correct
from app.evaluation.scoring.runner import Candidate
from app.evaluation.scoring.selection import Images
from app.reporting.style import INK, SCOUT_BOX, TRUE_BOX, figure
from pipelines.records.prepared import PreparedData
from pipelines.views.enlarging import enlarged, shrunk
from pipelines.views.protocols import PROTOCOLS, Protocol, View
from pipelines.views.rendering import originals, render
from pipelines.views.scenes import found_box, true_box

_THUMBNAIL = (212, 212)
_PHOTO_BELOW = (212, 128)
_RING = 14
_WINDOWS, _MOST_CLASSES = 4, 40
_COARSE = 64
_DASH = 9


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    legend: str = ""
    """What its boxes mean."""

    @classmethod
    def of(cls, pixels: np.ndarray) -> Self:
        return cls(shrunk(pixels, _THUMBNAIL))

    @classmethod
    def of_scan(cls, pixels: np.ndarray, box: np.ndarray) -> Self:
        """The window that decided, enlarged, above the whole photo with a ring at its place."""
        side, photo = _THUMBNAIL[0], shrunk(pixels, _PHOTO_BELOW).convert("RGB")
        corners = box.reshape(2, 2) * photo.size
        centre, radius = corners.mean(0), max(np.ptp(corners, axis=0).max() * 0.7, _RING)
        for colour, width in ((INK, 5), (SCOUT_BOX, 3)):
            ImageDraw.Draw(photo).circle(centre.tolist(), radius + width / 2, None, colour, width)
        image = Image.new("RGB", (side, side + 4 + _PHOTO_BELOW[1]), "white")
        image.paste(ImageOps.pad(enlarged(pixels, box, side), _THUMBNAIL, color="white"))
        image.paste(ImageOps.pad(photo, _PHOTO_BELOW, color="white"), (0, side + 4))
        return cls(image, "Above: the window that decided, enlarged. Below: where it lies.")

    @property
    def is_coarse(self) -> bool:
        """Small enough that its single pixels are worth seeing."""
        return max(self.image.size) <= _COARSE

    def with_boxes(self, true: np.ndarray | None, found: np.ndarray | None) -> "Picture":
        """With the object's box and the scout's, both in shares of the picture."""
        if true is None and found is None:
            return self
        resampling = Image.Resampling.NEAREST if self.is_coarse else Image.Resampling.BICUBIC
        image = ImageOps.contain(self.image.convert("RGB"), _THUMBNAIL, resampling)
        pen, last, legend = ImageDraw.Draw(image), np.tile(image.size, 2) - 1, []
        if true is not None:
            pen.rectangle((true * last).tolist(), None, TRUE_BOX, 3)
            legend.append("Yellow: the labelled box.")
        if found is not None:
            _draw_dashed(pen, np.clip(found * last, 1, last - 1))
            legend.append("Dashed blue: where the scout found the object.")
        return Picture(image, " ".join(legend))

    def webp(self) -> bytes:
        file = io.BytesIO()
        self.image.save(file, "webp", lossless=self.is_coarse, method=0)
        return file.getvalue()


def _draw_dashed(pen: ImageDraw.ImageDraw, box: np.ndarray) -> None:
    """Dark between the dashes, so that it shows on any photo."""
    for start, end in pairwise(box[[[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]]):
        count = 2 * round(np.abs(end - start).max() / (2 * _DASH)) + 1
        for number, ends in enumerate(pairwise(np.linspace(start, end, count + 1))):
            pen.line(np.rint(ends).ravel().tolist(), INK if number % 2 else SCOUT_BOX, 3)


@dataclass(frozen=True)
class Copy:
    scale: int
    picture: Picture
    predicted: str
    probability: float
    correct: bool


@dataclass(frozen=True)
class Strip:
    source: str
    true_class: str
    copies: list[Copy]
    """From the smallest scale to the largest."""


def first_of_each_class(examples: pd.DataFrame, count: int) -> list[str]:
    """Sources chosen without a look at the answers: each class's first, then its second."""
    examples = examples.drop_duplicates("source")
    ranked = examples.assign(turn=examples.groupby("label").cumcount())
    return ranked.sort_values(["turn", "label"])["source"].head(count).tolist()


def cut_strips(
    predictions: pd.DataFrame, candidate: Candidate, images: Images, sources: Sequence[str]
) -> list[Strip]:
    """These images as one model saw them for these answers."""
    if not sources:
        return []
    data = candidate.data
    rows = predictions[predictions["source"].isin(sources)].drop_duplicates(["source", "scale"])
    # Models without a scout have empty cells beside one that has.
    has_scout = SCOUT_COLUMNS[0] in rows and rows[SCOUT_COLUMNS[0]].notna().all()
    answers = {(row.source, row.scale): row for row in rows.itertuples()}
    protocol = PROTOCOLS[rows["protocol"].iloc[0]]
    listed = data.rows(images.split, protocol.name)
    positions = sorted({int(np.argmax(listed["source"] == each)) for each in sources})
    views = [view for view in protocol.views if (sources[0], view.scale) in answers]
    views.sort(key=lambda view: view.scale)
    strips = {row.source: Strip(row.source, row.true_class, []) for row in answers.values()}
    copies = _copies(candidate, images, protocol, positions, views)
    for at, own in zip(positions, copies, strict=True):
        for view, pixels in zip(views, own, strict=True):
            row = answers[listed["source"].iloc[at], view.scale]
            shown = (listed.iloc[[at]], view, data.shape, data.fit)
            found = np.array([getattr(row, x) for x in SCOUT_COLUMNS[1:]]) if has_scout else None
            if found is not None and candidate.model.scans:
                picture = Picture.of_scan(pixels, found)
            else:
                true = true_box(*shown) if protocol.name in data.source.unit.outlined else None
                if found is not None and candidate.model.reads_originals:
                    found = found_box(found, *shown)
                picture = Picture.of(pixels).with_boxes(true, found)
            correct = row.predicted_class == row.true_class
            copy = Copy(view.scale, picture, row.predicted_class, row.probability, correct)
            strips[row.source].copies.append(copy)
    return [strips[source] for source in sources]


def _copies(
    candidate: Candidate,
    images: Images,
    protocol: Protocol,
    positions: list[int],
    views: Sequence[View],
) -> Iterator[Sequence[np.ndarray]]:
    """The views of the protocol's rows at these ascending positions."""
    data = candidate.data
    rows = data.rows(images.split, protocol.name)
    if candidate.model.scans:
        chosen = np.isin(np.arange(len(rows)), positions)
        return originals(data.source, rows, chosen, data.shape, data.fit, views, scans=True)
    return render(data.source, rows, data.shape, data.fit, views, positions)


def deciding_windows(
    answers: pd.DataFrame, candidate: Candidate, images: Images
) -> dict[str, dict[str, Picture]]:
    """By class and source, the windows of some right answers, from the most to the least sure.

    `answers` has one row for each example.
    """
    data, protocol = candidate.data, PROTOCOLS[answers["protocol"].iloc[0]]
    view = protocol.views[protocol.scales.index(answers["scale"].iloc[0])]
    right = answers[is_correct(answers) & (answers["true_class"] != candidate.class_without_object)]
    right = right.drop_duplicates("source").sort_values("probability", ascending=False)
    shown = {}
    for name in data.class_names[:_MOST_CLASSES]:
        own = right[right["true_class"] == name].set_index("source")[list(SCOUT_COLUMNS[1:])]
        shown[name] = own.iloc[np.linspace(0, len(own) - 1, min(len(own), _WINDOWS)).astype(int)]
    boxes, sources = pd.concat(shown.values()), data.rows(images.split, protocol.name)["source"]
    positions = np.flatnonzero(sources.isin(boxes.index) & ~sources.duplicated()).tolist()
    photos = _copies(candidate, images, protocol, positions, [view])
    pictures = {
        source: Picture(enlarged(pixels, boxes.loc[source].to_numpy(), _THUMBNAIL[0]))
        for source, (pixels,) in zip(sources.iloc[positions], photos, strict=True)
    }
    return {name: {source: pictures[source] for source in own.index} for name, own in shown.items()}


def picture_families(data: PreparedData) -> list[dict[str, Picture]]:
    """A few images, by name, of four families of near duplicates from large to small."""
    if data.near_duplicates.empty:
        return []
    scenes, source = data.near_duplicates["scene"].unique(), data.source
    pictured = []
    for scene in dict.fromkeys(scenes[np.linspace(0, len(scenes) - 1, 4).astype(int)]):
        rows = data.near_duplicates[data.near_duplicates["scene"] == scene]
        names = rows["source"].iloc[:: -(-len(rows) // 6)]
        pictured.append(
            {n: Picture.of(source.load(at, source.channels)) for at, n in names.items()}
        )
    return pictured


def plot_strips(strips: Sequence[Strip], path: Path) -> Path:
    """The strips as one sheet, with wrong answers framed in red."""
    scales = [copy.scale for copy in strips[0].copies]
    with figure(path, height=len(strips) + 0.3, width=len(scales)) as drawing:
        axes = drawing.subplots()
        for row, strip in enumerate(strips):
            for column, copy in enumerate(strip.copies):
                across, down = (
                    0.45 * np.array(copy.picture.image.size) / max(copy.picture.image.size)
                )
                left, right, bottom, top = column - across, column + across, row + down, row - down
                pixels = np.asarray(copy.picture.image.convert("RGB"))
                axes.imshow(pixels, extent=(left, right, bottom, top))
                if not copy.correct:
                    corners = [left, right, right, left], [top, top, bottom, bottom]
                    axes.fill(*corners, fill=False, edgecolor="#d93a3a", linewidth=2)
        axes.set(xlim=(-0.5, len(scales) - 0.5), ylim=(len(strips) - 0.5, -0.5), yticks=[])
        axes.set_xticks(range(len(scales)), [f"{scale}%" for scale in scales])
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        axes.spines[:].set_visible(False)
        axes.set_xlabel(strips[0].copies[0].picture.legend, size=8, wrap=True)
    return path
