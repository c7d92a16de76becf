"""Training examples for the scan: squares of a photo, at the sizes at which a level shows them.

A window is xmin, ymin, xmax and ymax in the photo's pixels. It may extend beyond the photo.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from PIL import Image

from app.layers.objects.scanner import POINTS
from app.layers.scan.cells import CELL_CENTRE, STRIDE
from scaleproof.images.flatten import as_image

SIDE = 256
CELLS = SIDE // STRIDE
BACKGROUND, IGNORED = -1, -2
_SMALLEST, _LARGEST = 6.0, 110.0
"""The longer sides that a level learns to find. Up to 1.4 times the largest, it may or may not."""
_SMALLEST_IN_REDUCED = 22.0
_ANYWHERE, _ANY_SIZE, _CLOSE_UPS = 0.25, 0.25, 0.05
"""Shares of the tiles."""
_ZOOM, _COLOUR = 0.17, 0.15
"""Standard deviations of logarithms."""
_POINTS_A_BOX = 20
_GREY = 115


@dataclass(frozen=True)
class Annotations:
    """One photo's, in its pixels."""

    size: np.ndarray
    """Width and height."""
    boxes: np.ndarray
    labels: np.ndarray
    """`IGNORED` for a crowd or a difficult object."""

    @classmethod
    def of(cls, photos: pd.DataFrame) -> list["Annotations"]:
        found = []
        for width, height, boxes, ignored in photos[["width", "height", "boxes", "ignored"]].values:
            corners = np.array([each.box for each in (*boxes, *ignored)], float).reshape(-1, 4)
            labels = np.array([each.label for each in boxes] + [IGNORED] * len(ignored), int)
            found.append(cls(np.array([width, height], float), corners, labels))
        return found


@dataclass(frozen=True)
class Tile:
    window: np.ndarray
    shown: np.ndarray
    """The part of the window that has the photo's pixels. The rest is grey."""
    mirrored: bool
    tones: np.ndarray
    """(3, 256): each channel's new value for each old one."""

    def pixels(self, photo: Image.Image, size: np.ndarray) -> np.ndarray:
        """uint8 (SIDE, SIDE, channels), from a photo that may have been reduced from `size`."""
        left, top, right, bottom = place = np.rint(self._in_tile(self.shown)).astype(int)
        step = (self.window[2] - self.window[0]) / SIDE
        box = (place * step + np.tile(self.window[:2], 2)) / np.tile(size, 2)
        box = box.clip(0, 1) * np.tile(photo.size, 2)
        tile = np.full((SIDE, SIDE, len(photo.getbands())), _GREY, "uint8")
        if right > left and bottom > top:
            part = photo.resize((right - left, bottom - top), Image.Resampling.BICUBIC, (*box,), 3)
            part = part.point(self.tones[: tile.shape[-1]].ravel().tolist())
            tile[top:bottom, left:right] = np.atleast_3d(np.asarray(part))
        return tile[:, ::-1] if self.mirrored else tile

    def cell_centres(self, size: np.ndarray) -> np.ndarray:
        """(2, CELLS): x and y, as shares of the photo."""
        along = (np.arange(CELLS) * STRIDE + CELL_CENTRE) / SIDE
        shares = np.array([1 - along if self.mirrored else along, along])
        places = self.window[:2, None] + shares * (self.window[2] - self.window[0])
        return places.clip(self.shown[:2, None], self.shown[2:, None]) / size[:, None]

    def targets(self, photo: Annotations) -> np.ndarray:
        """(CELLS, CELLS, points, 6): a box relative to the cell's centre, a weight and a label.

        A box has the points nearest to its centre, and their weights fall with the distance.
        """
        whole, shown = self._in_tile(photo.boxes), self._in_tile(self.shown)
        boxes = whole.clip(np.tile(shown[:2], 2), np.tile(shown[2:], 2))
        sides = boxes[:, 2:] - boxes[:, :2]
        visible, longer = sides.prod(1) / (whole[:, 2:] - whole[:, :2] + 1e-9).prod(1), sides.max(1)
        is_region = photo.labels == IGNORED
        counts = (sides.min(1) > 0) & (is_region | ((visible > 0.1) & (longer < 1.4 * _LARGEST)))
        is_clear = ~is_region & (visible >= 0.5) & (longer >= _SMALLEST) & (longer <= _LARGEST)
        boxes, labels = boxes[counts], np.where(is_clear, photo.labels, IGNORED)[counts]
        if self.mirrored:
            boxes = boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [SIDE, 0, SIDE, 0]

        along = np.arange(CELLS) * STRIDE + CELL_CENTRE
        centres = np.repeat(np.dstack(np.meshgrid(along, along)).reshape(-1, 2), len(POINTS), 0)
        points = centres + np.tile(POINTS, (CELLS**2, 1))
        middles = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
        across, down = np.moveaxis(
            (points - middles) / np.maximum(sides[counts, None] / 2, 6), 2, 0
        )
        inside = (np.abs(across) < 1) & (np.abs(down) < 1)
        targets = np.zeros((len(points), 6), "float32")
        targets[:, 5] = np.where(inside[labels == IGNORED].any(0), IGNORED, BACKGROUND)
        nearness = np.exp(-(across**2 + down**2) / (2 * 0.35**2)) * inside * (labels >= 0)[:, None]
        if nearness.any():
            nearness *= nearness >= np.sort(nearness)[:, -_POINTS_A_BOX, None]
            nearness *= nearness == nearness.max(0)
            owners, own = np.nonzero(nearness)
            weights = np.sqrt(nearness[owners, own] / nearness.max(1)[owners])
            targets[own] = np.c_[boxes[owners] - np.tile(centres[own], 2), weights, labels[owners]]
        return targets.reshape(CELLS, CELLS, len(POINTS), 6)

    def _in_tile(self, boxes: np.ndarray) -> np.ndarray:
        return (boxes - np.tile(self.window[:2], 2)) * SIDE / (self.window[2] - self.window[0])


def plan_tiles(
    photos: list[Annotations], count: int, octaves: int, mirror: bool, random: np.random.Generator
) -> list[list[Tile]]:
    """Each photo's share of `count` tiles. Most hold an object, and favour rare classes."""
    objects = np.array(
        [(at, n, label) for at, photo in enumerate(photos) for n, label in enumerate(photo.labels)]
    )
    objects = objects[objects[:, 2] >= 0]
    chances = np.bincount(objects[:, 2])[objects[:, 2]] ** -0.5
    planned: list[list[Tile]] = [[] for _ in photos]
    for at, number, _ in random.choice(objects, count, p=chances / chances.sum()):
        kind, box = random.random(), photos[at].boxes[number]
        longer, shown = max(*box[2:] - box[:2], 1), None
        if kind < _ANYWHERE:
            at = random.integers(len(photos))
            side = SIDE * 2 ** (random.exponential(0.8) - 0.3)
            box = np.tile(random.random(2) * photos[at].size, 2)
        elif kind < _ANYWHERE + _CLOSE_UPS:  # as a coarse level shows a large close-up
            side = SIDE * longer / random.uniform(22, 90)
            reach = longer * random.uniform(0.5, 0.8)
            shown = np.tile(box[:2] + box[2:], 2) / 2 + [-reach, -reach, reach, reach]
        else:
            side = SIDE * longer / _side_in_tile(longer, octaves, random)
        size = photos[at].size
        side = min(side, 4 * size.max())
        corner = box[2:] - side + random.random(2) * (side - box[2:] + box[:2])
        corner = corner.clip(np.minimum(size - side, 0), np.maximum(size - side, 0))
        window = np.r_[corner, corner + side]
        shown = (window if shown is None else shown).clip(
            np.tile(corner, 2), np.tile(corner + side, 2)
        )
        gamma, gain, *tint = _COLOUR * random.normal(size=5)
        tones = np.linspace(0, 1, 256) ** np.exp(gamma) * np.exp(gain + np.array(tint) / 4)[:, None]
        tones, mirrored = np.rint(255 * tones.clip(0, 1)).astype("uint8"), random.random() < 0.5
        planned[at].append(
            Tile(window, shown.clip(0, np.tile(size, 2)), mirror and mirrored, tones)
        )
    return planned


def cut_tiles(tiles: list[Tile], pixels: np.ndarray, size: np.ndarray) -> Iterator[np.ndarray]:
    """One at a time, since each of a few photos may get thousands."""
    photo = as_image(pixels)
    return (tile.pixels(photo, size) for tile in tiles)


def _side_in_tile(longer: float, octaves: int, random: np.random.Generator) -> float:
    """Mostly near the object's size in one of the levels, since its usual size is a clue too."""
    if random.random() < _ANY_SIZE:
        return float(np.exp(random.uniform(np.log(11), np.log(np.clip(2 * longer, 24, _LARGEST)))))
    sizes = longer / 2.0 ** np.arange(0, 16, octaves)
    sizes = sizes[(sizes <= _LARGEST) & ((sizes >= _SMALLEST_IN_REDUCED) | (sizes == longer))]
    return float(min(random.choice(sizes) * np.exp(_ZOOM * random.normal()), _LARGEST))
