"""The look of every plot, and users' text inside plots."""

import io
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator

from pipelines.atomic import atomic_file

INK, MUTED, RULE = "#1c2430", "#5d6878", "#e3e7ed"
# Hues that stay apart with colour blindness; markers tell the lines apart without them.
COLOURS = ("#2563c9", "#e07b12", "#14937a", "#c2418f", "#6b4fc8", "#8a6d1d", "#4aa8d8", "#5d6878")
MARKERS = ("o", "s", "D", "^", "v", "P", "X")
TRUE_BOX, SCOUT_BOX = "#ffd400", "#00e5ff"
"""On photos. The scout's is also dashed."""
WIDTH = 10.0
"""Inches across the report's column."""
DPI = 160

_NARROW_WIDTH = 3.6
_FONT = "DejaVu Sans"  # ships with matplotlib
_LONGEST_LABEL = 26
_STYLE: dict[str, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#b9c1cc",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.labelcolor": MUTED,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlepad": 10,
    "axes.titlesize": 10.5,
    "figure.constrained_layout.wspace": 0.05,
    "font.size": 9.5,
    "grid.color": RULE,
    "legend.frameon": False,
    "lines.linewidth": 2,
    "lines.markersize": 5,
    "savefig.dpi": DPI,
    "text.color": INK,
    "text.parse_math": False,  # a class may be called `$x$`
    "xtick.color": "#b9c1cc",
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "ytick.major.size": 0,
}


@contextmanager
def figure(
    path: Path, height: float, width: float = WIDTH, texts: Iterable[str] = ()
) -> Iterator[Figure]:
    """Yield a figure in the product's style, then save it as a PNG.

    `texts` are the `legible` labels that it will show, so that their fonts can be found.
    """
    with _styled(texts):
        drawing = Figure(figsize=(width, height), layout="constrained")
        yield drawing
        with atomic_file(path) as scratch:
            drawing.savefig(scratch)


@dataclass
class Plot:
    """A plot that is drawn twice: as a PNG file, and as a narrow WebP that pages show on phones."""

    path: Path
    narrow: bytes = b""

    def figures(self, height: float, texts: Sequence[str] = ()) -> Iterator[Figure]:
        """Yield the wide figure and then the narrow one, and save each once it is drawn."""
        with figure(self.path, height, texts=texts) as drawing:
            yield drawing
        with _styled(texts):
            drawing = Figure(figsize=(_NARROW_WIDTH, 0.8 * height), layout="constrained")
            yield drawing
            drawing.savefig(file := io.BytesIO(), format="webp", pil_kwargs={"lossless": True})
        self.narrow = file.getvalue()


def is_narrow(drawing: Figure) -> bool:
    return drawing.get_figwidth() <= _NARROW_WIDTH


def panels(drawing: Figure, count: int, **options: Any) -> list[Axes]:
    """Axes side by side or, in a narrow figure, one below the other."""
    rows = count if is_narrow(drawing) else 1
    drawing.set_figheight(rows * drawing.get_figheight())
    return list(drawing.subplots(rows, count // rows, squeeze=False, **options).flat)


def legend(drawing: Figure, lines: Sequence[Line2D], labels: Sequence[str]) -> None:
    """A legend above the figure, in as many columns as fit."""
    letters = int(11 * drawing.get_figwidth())
    columns = max(min(len(labels), letters // (max(map(len, labels)) + 8)), 1)
    if is_narrow(drawing):
        drawing.set_figheight(drawing.get_figheight() + 0.2 * len(labels) / columns)
    drawn = drawing.legend(lines, ["-"] * len(labels), loc="outside upper left", ncols=columns)
    # Set afterwards, because matplotlib may hide a label that starts with an underscore.
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        text.set_text(label)


def _styled(texts: Iterable[str]) -> AbstractContextManager[None]:
    fonts = {_font_with(character) for text in texts for character in text} - {None, _FONT}
    style = _STYLE | {"font.family": [_FONT, *sorted(map(str, fonts))]}
    return matplotlib.style.context(style, after_reset=True)  # a matplotlibrc may ask for LaTeX


def legible(text: str, otherwise: str) -> str:
    """`text`, short enough for a label, or `otherwise` if no installed font can draw it."""
    text = _cut(text)
    return text if text.isprintable() and all(map(_font_with, text)) else otherwise


def legible_apart(texts: Sequence[str], otherwise: Sequence[str]) -> list[str]:
    """`legible` labels. Those that would look alike keep the part in which they differ."""
    labels = [*map(legible, texts, otherwise)]
    for at, text in enumerate(texts):
        twins = [other for other in texts if other != text and _cut(other) == _cut(text)]
        if twins:
            start = max(len(os.path.commonprefix([text, other])) for other in twins)  # noqa: RUF071
            start, end = max(start - 6, 0), start + 10
            part = f"{text[:7]}…{text[start:end]}" if start > 7 else text[:end]
            labels[at] = legible(part + "…" * (end < len(text)), otherwise[at])
    times = Counter(labels)
    return [
        label if times[label] == 1 else f"{label} {number}"
        for label, number in zip(labels, otherwise, strict=True)
    ]


def _cut(text: str) -> str:
    half = _LONGEST_LABEL // 2
    return f"{text[: half - 1]}…{text[-half:]}" if len(text) > _LONGEST_LABEL else text


def series(number: int) -> dict[str, Any]:
    """The colour and marker of a model, the same in every plot."""
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def percent_axis(axes: Axes) -> None:
    """Label the vertical axis, which holds fractions, in percent."""
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")


@cache
def _font_with(character: str) -> str | None:
    installed = sorted(
        font.name
        for font in font_manager.fontManager.ttflist
        # Last Resort has a box for every character.
        if (font.style, font.weight) == ("normal", 400) and "Last" not in font.name
    )
    return next((name for name in (_FONT, *installed) if ord(character) in _charmap(name)), None)


@cache
def _charmap(family: str) -> frozenset[int]:
    path = font_manager.findfont(font_manager.FontProperties(family=[family]))
    return frozenset(font_manager.get_font(path).get_charmap())
