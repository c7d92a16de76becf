"""Stops data that decodes blank or nearly black, and names the cause."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from scaleproof.errors import UserError
from scaleproof.images.files import ImageData
from scaleproof.wording import counted, some

_DARK = 16
"""The level of 4,095 in a 16-bit file, which is white to a 12-bit sensor."""
_NEARLY_ALL = 0.9
_NEARLY_WHITE = 240
_NAMED = 3


class Levels(NamedTuple):
    """The darkest and brightest of an image's 8-bit samples, and what may have made it blank."""

    low: int
    high: int
    is_deep: bool = False
    """They were scaled down from 16 bits."""
    is_hidden: bool = False
    """Its picture is lost on the white that shows through its transparent pixels."""

    @classmethod
    def of(cls, image: ImageData, pixels: np.ndarray) -> Self:
        low, high = int(pixels.min()), int(pixels.max())
        return cls(low, high, image.is_deep, low >= _NEARLY_WHITE and image.is_partly_transparent)


class LevelCounts:
    """The number of images with each `Levels`, and the first names, in memory that is bounded."""

    def __init__(self) -> None:
        self._counts: Counter[Levels] = Counter()
        self._names: defaultdict[Levels, list[tuple[int, str]]] = defaultdict(list)
        self._total = 0

    def add(self, name: str, levels: Levels) -> None:
        if levels.low < levels.high > 4 * _DARK:  # No check tells these apart.
            levels = levels._replace(low=0, high=255)
        self._counts[levels] += 1
        if self._counts[levels] <= _NAMED:
            self._names[levels].append((self._total, name))
        self._total += 1

    def among(self, is_chosen: Callable[[Levels], bool]) -> tuple[int, str]:
        """How many images are chosen, and the first few of their names."""
        chosen = [*filter(is_chosen, self._counts)]
        count = sum(self._counts[levels] for levels in chosen)
        first = sorted(chain.from_iterable(self._names[levels] for levels in chosen))[:_NAMED]
        more = f" and {count - _NAMED:,} more" if count > _NAMED else ""
        return count, some(name for _, name in first) + more

    def check_visible(self, location: str, *, may_be_dark: bool = False) -> None:
        """Raise an error if many images are blank or nearly black. A few such images are allowed.

        With `may_be_dark`, only those that transparency or 16-bit scaling made so are refused.
        """
        many = min(max(self._total / 20, 5), self._total / 2)

        def stop_at(least: float, chosen: Collection[Levels], fault: str) -> None:
            count, names = self.among(set(chosen).__contains__)
            if count and count >= least:
                raise UserError(f"In {counted(count, 'image')} of {location} ({names}), {fault}")

        stop_at(
            int(many) + 1,
            [each for each in self._counts if each.is_hidden],
            "nothing shows: transparency is shown as white, and what is drawn is white or "
            "transparent too. Save them on a dark background, without transparency.",
        )
        deep = {each: count for each, count in self._counts.items() if each.is_deep}
        if sum(deep.values()) > many and (narrow := _narrow(deep)):
            bits = (max(1, *(each.high for each in narrow)) * 256 - 1).bit_length()
            stop_at(
                _NEARLY_ALL * sum(deep.values()),
                narrow,
                f"the 16-bit samples use only the range 0 to {2**bits - 1:,} ({bits} bits) of 0 to "
                f"65,535, so they come out nearly black. Multiply them by {2 ** (16 - bits)}, or "
                "save them with 8 bits.",
            )
        if may_be_dark:
            return
        if dark := [each for each in self._counts if each.high < _DARK]:
            stop_at(
                _NEARLY_ALL * self._total,
                dark,
                f"the pixels use only the range 0 to {max(each.high for each in dark)} of 0 to "
                "255, so they are blank or nearly black. Save them scaled to the full range.",
            )
        for level in {each.low for each in self._counts if each.low == each.high}:
            stop_at(
                _NEARLY_ALL * self._total,
                [each for each in self._counts if each.low == each.high == level],
                f"every pixel is {level}, so they are blank. Check how they were saved.",
            )


def check_visible(levels: Iterable[Levels], names: Iterable[str], location: str) -> None:
    counts = LevelCounts()
    for name, own in zip(names, levels, strict=True):
        counts.add(name, own)
    counts.check_visible(location)


def _narrow(deep: Collection[Levels]) -> list[Levels]:
    """Those of 12 bits, which are dark, and of 13 or 14 bits: flat or at their limit."""
    if (brightest := max(each.high for each in deep)) in (2 * _DARK, 4 * _DARK):
        return [*deep]
    is_dim = brightest <= 4 * _DARK
    return [x for x in deep if x.high <= _DARK or (is_dim and x.high - x.low <= _DARK)]
