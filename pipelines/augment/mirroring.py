"""Whether training may mirror the images, judged from the class names and the training images.

An image's asymmetry is its descriptor minus that of its mirror image, as a unit vector. In a class
that faces both ways, the asymmetries of two images are unrelated, so their mean cosine is 0. In
digits, text or a sign with an arrow, they agree.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pipelines.thumbnails import SIDE, blurred, pooled

_SIDES = re.compile(r"left|right|(?:anti|counter)?.?clockwise|\bc?cw\b|east|west", re.IGNORECASE)
_SIDE_WORD = re.compile(r"(?:keep|turn)?(?:left|right)(?:hand\w*|wards?|turn)?|\w*clockwise")
_ORIENTATIONS = 6
_OFFSETS = [
    (step * down, step * across)
    for step in (1, 2)
    for down, across in ((0, 1), (1, 0), (1, 1), (1, -1), (1, 2), (1, -2), (2, 1), (2, -1))
] + [(0, 4), (4, 0), (4, 4), (4, -4)]


class _Limits(NamedTuple):
    cosine: float
    """The least mean cosine that counts. Lighting and camera angle alone stay below it."""
    noise: float
    """How far the mean cosine of a few symmetric photos strays from 0, in relative terms."""


_LIMITS = (_Limits(0.11, 1.0), _Limits(0.11, 1.8), _Limits(0.5, 4.5))
"""For each of `_asymmetries`."""


def reason_not_to_mirror(
    images: np.ndarray, labels: np.ndarray, class_names: Sequence[str]
) -> str | None:
    """A clause that says why mirroring would teach something false, or None if it would not.

    `images` are `thumbnails` of the `sampled` training images, and `labels` index `class_names`.
    A name can state a direction that is too small to see.
    """
    if reason := _named_direction(class_names):
        return reason
    present, numbers = np.unique(labels, return_inverse=True)
    if len(images) == len(present):  # no class has two images to compare
        return None
    batches = (_asymmetries(images[start : start + 32]) for start in range(0, len(images), 32))
    names = [class_names[label] for label in present]
    for parts, limits in zip(zip(*batches, strict=True), _LIMITS, strict=True):
        if reason := next(_findings(np.concatenate(parts), numbers, names, limits), None):
            return reason
    return None


def _named_direction(class_names: Sequence[str]) -> str | None:
    by_stem: dict[str, str] = {}
    for name in class_names:
        if (other := by_stem.setdefault(_SIDES.sub("/", name), name)) != name:
            return f"that would confuse {other!r} with {name!r}"
    for name in class_names:
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
        if any(_SIDE_WORD.fullmatch(word.lower()) for word in words):
            return f"the class name {name!r} states a direction"
    return None


def _findings(
    asymmetries: np.ndarray, labels: np.ndarray, names: Sequence[str], limits: _Limits
) -> Iterator[str]:
    sizes, members = np.bincount(labels), np.eye(len(names), dtype=np.float32)[labels].T
    sums = members @ asymmetries
    between = sums @ sums.T
    within = (between.diagonal() - members @ np.square(asymmetries).sum(1)) / 2
    pairs = np.maximum(sizes * (sizes - 1) / 2, 1)

    def is_clear(cosines: np.ndarray, count: np.ndarray, least: float, tests: int) -> np.ndarray:
        """Whether a sum of `count` cosines is both large and beyond chance in so many tests."""
        chance = limits.noise * (0.36 + 0.085 * np.log(tests)) * np.sqrt(count)
        return cosines > np.hypot(least * count, chance)

    # Two classes that mirror each other have opposite asymmetries. Mirroring would merge them, so
    # a weaker asymmetry counts.
    agreement, crossed = within / pairs, np.outer(sizes, sizes)
    are_opposite = -between / crossed > 0.8 * np.maximum.outer(agreement, agreement)
    merged = are_opposite & is_clear(-between, crossed, limits.cosine / 4, len(names) ** 2)
    for first, second in np.argwhere(merged):
        yield f"that would confuse {names[first]!r} with {names[second]!r}"
    if (told := is_clear(within, pairs, limits.cosine, len(names))).any():
        clearest = names[int(np.argmax(told * agreement))]
        yield f"the images of {clearest!r} can be told from their mirror images"
    # Classes that are too small to judge alone may still be judged together.
    if is_clear(within.sum(), pairs[sizes > 1].sum(), 0.7 * limits.cosine, 1):
        yield "the images can be told from their mirror images"


def _asymmetries(images: np.ndarray) -> tuple[np.ndarray, ...]:
    """Rows of length up to 1, for shapes, for strokes alone as in text, and for colours."""
    found = []
    for own, mirrored in zip(_descriptors(images), _descriptors(images[..., ::-1]), strict=True):
        difference = (own - mirrored).reshape(len(images), -1)
        # The floor keeps the rounding errors of a symmetric image from counting.
        floor = 0.01 * np.square(own).reshape(len(images), -1).sum(1) + 1e-3
        found.append(difference / np.sqrt(np.square(difference).sum(1) + floor)[:, None])
    layout, slants, strokes, colours = found
    return np.hstack([layout, slants, strokes]) / np.float32(np.sqrt(3)), strokes, colours


def _descriptors(images: np.ndarray) -> tuple[np.ndarray, ...]:
    """Histograms of oriented gradients, two parts of their co-occurrences, and coarse colours.

    Co-occurrences do not depend on where the object is. Their part that a half turn leaves alone
    measures slant. The part that it negates tells E from its mirror image, even on a tilted page.
    """
    pixels = images.astype(np.float32)
    edges = _oriented_edges(pixels.mean(1))
    side = edges.shape[-1]
    taper = np.sin(np.pi * (np.arange(side, dtype=np.float32) + 0.5) / side)
    centre = np.outer(taper, taper)  # the background counts less
    detail = (edges - blurred(edges, 2.0)) * np.sqrt(centre)
    spread = np.sqrt(np.square(detail).mean((2, 3), keepdims=True))
    detail /= spread + 0.2 * spread.mean(1, keepdims=True) + 1e-6
    # With zeros after each row, a two-dimensional offset is a single one along the flat map.
    flat = np.pad(detail, ((0, 0), (0, 0), (0, 0), (0, 4))).reshape(*edges.shape[:2], -1)
    steps = {down * (side + 4) + across for down, across in _OFFSETS}
    together = np.stack([flat[..., :-step] @ flat[..., step:].mT for step in sorted(steps)], 1)
    colours = pooled(pixels, SIDE // 4) - 128
    return pooled(edges * centre, 4), together + together.mT, together - together.mT, colours


def _oriented_edges(grey: np.ndarray) -> np.ndarray:
    """(n, _ORIENTATIONS, SIDE / 2, SIDE / 2), whatever the edges' contrast and polarity."""
    down, across = np.gradient(grey, axis=(1, 2))
    length = np.sqrt(down**2 + across**2) + 1e-3
    # With the gradient's angle doubled, opposite directions coincide.
    doubled = np.stack([(across**2 - down**2) / length, 2 * across * down / length, length], 1)
    angles = 2 * np.pi * np.arange(_ORIENTATIONS) / _ORIENTATIONS
    bins = np.column_stack([np.cos(angles), np.sin(angles), np.full(_ORIENTATIONS, -0.5)])
    responses = bins.astype(np.float32) @ doubled.reshape(len(grey), 3, -1)
    edges = pooled(np.maximum(responses, 0).reshape(len(grey), -1, SIDE, SIDE), 2)
    contrast = blurred(edges.sum(1, keepdims=True), 2.0)
    return np.sqrt(edges / (contrast + 0.3 * contrast.mean((2, 3), keepdims=True) + 0.1))
