"""Stops data that decodes blank or nearly black, and names the cause."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from scaleproof.errors import UserError
from scaleproof.images.files import ImageData
from scaleproof.wording import counted, some

_DARK = 16
"""The level of 4,095 in a 16-bit file, which is white to a 12-bit sensor."""
_NEARLY_ALL = 0.9
_NEARLY_WHITE = 240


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


def check_visible(
    levels: Sequence[Levels], names: Sequence[str], location: str, *, may_be_dark: bool = False
) -> None:
    """Raise an error if many images are blank or nearly black. A few such images are allowed.

    With `may_be_dark`, only those that transparency or 16-bit scaling made so are refused.
    """
    low, high, deep, hidden = np.array(levels).T
    deep, hidden = deep.astype(bool), hidden.astype(bool)
    many = min(max(len(levels) / 20, 5), len(levels) / 2)

    def stop(chosen: np.ndarray, fault: str) -> UserError:
        heading = f"{counted(int(chosen.sum()), 'image')} of {location}"
        return UserError(f"In {heading} ({some(compress(names, chosen), 3)}), {fault}")

    if hidden.sum() > many:
        raise stop(
            hidden,
            "nothing shows: transparency is shown as white, and what is drawn is white or "
            "transparent too. Save them on a dark background, without transparency.",
        )
    if deep.sum() > many and (narrow := deep & _narrow(low, high, high[deep].max())).any():
        peak = max(int(high[narrow].max()), 1)
        bits = (peak * 256 - 1).bit_length()
        if narrow.sum() >= _NEARLY_ALL * deep.sum():
            raise stop(
                narrow,
                f"the 16-bit samples use only the range 0 to {2**bits - 1:,} ({bits} bits) of 0 to "
                f"65,535, so they come out nearly black. Multiply them by {2 ** (16 - bits)}, or "
                "save them with 8 bits.",
            )
    if may_be_dark:
        return
    if (dark := high < _DARK).mean() >= _NEARLY_ALL:
        raise stop(
            dark,
            f"the pixels use only the range 0 to {high[dark].max()} of 0 to 255, so they are "
            "blank or nearly black. Save them scaled to the full range.",
        )
    for level, count in Counter(low[low == high].tolist()).most_common(1):
        if count >= _NEARLY_ALL * len(levels):
            raise stop(
                (low == level) & (high == level),
                f"every pixel is {level}, so they are blank. Check how they were saved.",
            )


def _narrow(low: np.ndarray, high: np.ndarray, brightest: int) -> np.ndarray:
    """Mask of 12-bit images, which are dark, and of 13 or 14 bits: flat or at their limit."""
    if brightest in (2 * _DARK, 4 * _DARK):
        return high <= brightest
    return (high <= _DARK) | ((high - low <= _DARK) & (brightest <= 4 * _DARK))
