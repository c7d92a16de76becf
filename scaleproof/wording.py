"""Phrases that messages share."""

from collections.abc import Iterable, Sequence


def some(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, quoted, and how many more there are."""
    quoted = [repr(str(item)) for item in items]
    more = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more


def itemized(items: Sequence[str], limit: int = 10) -> str:
    """The first few items, each on a new indented line, and how many more there are."""
    more = [f"and {len(items) - limit:,} more"] if len(items) > limit else []
    return "".join(f"\n  {line}" for line in [*items[:limit], *more])


def counted(count: int, noun: str, plural: str = "") -> str:
    """'1 image', '2 images'."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def first_line(error: BaseException) -> str:
    """A library's error as one sentence. A long one keeps its end, where a cause follows a path."""
    line = str(error).strip().partition("\n")[0] or type(error).__name__
    if len(line) > 300:
        line = f"{line[:200]} ... {line[-95:]}"
    return line.rstrip(".") + "."
