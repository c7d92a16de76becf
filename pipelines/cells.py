"""Users' text in CSV files."""

_FORMULA_STARTS = ("=", "+", "-", "@")


def as_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell
