"""Sorting a column's cells into the rows of `by.csv`: numbers, ranges of them, or categories."""

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

EMPTY, OTHERS = "(empty)", "(others)"
_MOST_NUMBERS = 12
_MOST_RANGES = 8
_ENOUGH = 40
"""Images in a range, for an interval of about 12 points on either side."""
_FEWEST = 13
_MOST_CATEGORIES = 1000
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


@dataclass(frozen=True)
class Bins:
    """`codes` gives each cell's place in `labels`, of which the first `ordered` are numeric."""

    codes: np.ndarray
    labels: list[str]
    ordered: int = 0
    edges: tuple[str, ...] = ()
    """Where each range but the first begins. Empty if the numbers stand alone."""


def bins_of(column: pd.Series, is_size: bool = False) -> Bins:
    """A few numbers that repeat stand alone, but sizes only if each has enough images."""
    cells = column.astype(str).str.strip().replace("", EMPTY).reset_index(drop=True)
    numbers = _numbers(cells)
    words = cells[numbers.isna()]
    # A few words among numbers, such as "unknown", get rows of their own.
    if len(set(words) - {EMPTY}) >= min(numbers.nunique(), 4):
        return Bins(*_categories(cells))
    known = numbers.dropna().to_numpy()
    distinct, counts = np.unique(known, return_counts=True)
    repeat = counts.min() >= _FEWEST if is_size else counts.mean() >= 2
    edges: tuple[str, ...] = ()
    if len(distinct) == 1 or (repeat and len(distinct) <= _MOST_NUMBERS):
        starts, labels = distinct[1:], [*map(_shown, distinct)]
    else:
        starts = _round_edges(known)
        edges = tuple(map(_shown, starts))
        between = (f"{low} to {high}" for low, high in pairwise(edges))
        labels = [f"below {edges[0]}", *between, f"{edges[-1]} and above"]
    codes = np.searchsorted(starts, numbers, side="right")
    places, names = _categories(words)
    codes[words.index] = len(labels) + places
    return Bins(codes, labels + names, len(labels), edges)


def _numbers(cells: pd.Series) -> pd.Series:
    """NaN where a cell is no number. A code such as 007 is none."""
    distinct = pd.Series(cells.unique(), dtype=object)
    has_comma = distinct.str.contains(",")
    # 1,250 is over a thousand beside 950, and one and a quarter beside 0,950 or 1,3.
    is_thousands = distinct[has_comma].str.fullmatch(_THOUSANDS).all() and bool(
        distinct.str.fullmatch(r"[+-]?\d{3}|.*\d\.\d+|.*,.*,.*").any()
    )
    plain = distinct.str.replace(",", "" if is_thousands else ".").str.replace(
        "\N{MINUS SIGN}", "-"
    )
    values = pd.to_numeric(plain.mask(plain.str.match(r"0\d")), errors="coerce").astype(float)
    return cells.map(dict(zip(distinct, values.where(values.abs() < 1e15), strict=True)))


def _categories(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    kept = set(cells.value_counts().index[:_MOST_CATEGORIES])
    pooled = cells.where(cells.isin(kept), OTHERS)
    names = sorted(set(pooled), key=lambda name: (name in (EMPTY, OTHERS), name.casefold(), name))
    return pd.Index(names).get_indexer(pooled), names


def _round_edges(values: np.ndarray) -> np.ndarray:
    """Round numbers that cut two or more distinct values into ranges of about equal count."""
    count = int(np.clip(len(values) // _ENOUGH, 2, _MOST_RANGES))
    shares, slack = np.arange(1, count) / count, 0.25 / count
    if len(values) >= 2 * count * _ENOUGH:  # Accuracy falls at the ends, so look closer there.
        shares, slack = np.r_[0.5 / count, shares, 1 - 0.5 / count], 0.15 / count
    second = np.unique(values)[1]
    edges: list[float] = []
    for share in shares:
        low, middle, high = np.quantile(values, [share - slack, share, share + slack]).clip(second)
        edge = _roundest(low, middle, high)
        inside = np.sum((values >= (edges[-1] if edges else -np.inf)) & (values < edge))
        if min(inside, np.sum(values >= edge)) >= _FEWEST:
            edges.append(edge)
    return np.array(edges or [_roundest(*np.quantile(values, [0.4, 0.5, 0.6]).clip(second))])


def _roundest(low: float, middle: float, high: float) -> float:
    for digits in range(-15, 16):
        for step in (1, 0.5, 0.2):
            near = round(round(middle * 10.0**digits / step) * step / 10.0**digits, digits + 1)
            if low <= near <= high:
                return near
    return middle


def _shown(number: float) -> str:
    return f"{number:z.15g}"
