"""The columns of a user's table that its examples carry along."""

import re
from collections.abc import Callable, Iterable, Sequence

from pipelines.examples import Example
from scaleproof.errors import UserError
from scaleproof.wording import some

_YES = re.compile(r"\+?0*1([.,]0*)?(e\+?0+)?|true|t|yes|y|x", re.IGNORECASE)
_NO = re.compile(r"\+?0+([.,]0*)?(e\+?0+)?|false|f|no|n|", re.IGNORECASE)


def other_columns(
    examples: Sequence[Example], wanted: Callable[[str], object] = bool
) -> dict[str, list[str]]:
    """The cells under each wanted heading, one for each example."""
    rows = [example.columns or {} for example in examples]
    headings = dict.fromkeys(heading for row in rows for heading in row)
    return {h: [row.get(h, "") for row in rows] for h in headings if wanted(h)}


def column_named(name: str, flag: str, examples: Sequence[Example]) -> list[str]:
    columns = other_columns(examples)
    alike = [heading for heading in columns if plain(heading) == plain(name) != ""]
    if name not in columns and not alike:
        others = f" Its other columns are {some(columns, 20)}." if columns else ""
        raise UserError(f"The data has no column {name!r} for {flag}.{others}")
    return columns[name if name in columns else alike[0]]


def booleans(cells: Sequence[str]) -> list[bool] | None:
    """The cells as truth values, unless any is something else. An empty cell is false."""
    values = {cell: bool(_YES.fullmatch(cell)) for cell in {*cells}}
    return None if not_booleans(values) else [values[cell] for cell in cells]


def not_booleans(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if not (_YES.fullmatch(cell) or _NO.fullmatch(cell))]


def plain(heading: str) -> str:
    """Without case, punctuation and a plural s."""
    return re.sub(r"[\W_]+", "", heading.lower()).rstrip("s")


def words(name: str) -> list[str]:
    """`isTest_2` gives is, test and 2."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
