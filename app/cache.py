"""Show the cache's folders, prune them, or clear them."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Annotated

import tyro
from rich.filesize import decimal

from app.console import command, parse, print_results, print_table
from pipelines.records.cache import cache_path
from pipelines.records.cache_folders import Part, cache_parts, prune, size_of
from scaleproof.errors import UserError

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+) ?([kmgt])(i?)b?|0", re.IGNORECASE)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Flags:
    """Show the cache's folders and their sizes. SCALEPROOF_CACHE sets where the cache is."""

    prune: Annotated[str | None, tyro.conf.arg(metavar="SIZE")] = None
    """Delete what was used least recently, down to this size, such as 20GB. What running jobs use
    stays, and so do files from elsewhere."""
    clear: bool = False
    """The same as --prune 0."""


@command
def main(argv: Sequence[str] | None = None) -> None:
    flags = parse(Flags, argv, prog="scaleproof cache")
    if flags.clear and flags.prune is not None:
        raise UserError("--clear deletes everything, and --prune keeps some. Give one.")
    limit = 0 if flags.clear else None if flags.prune is None else _bytes(flags.prune)
    parts = cache_parts(root := cache_path())
    if limit is None:
        _show(parts, root, "Cached")
    else:
        deleted, parts = prune(root, limit) if parts else ([], [])
        _show(deleted, root, "Deleted")
        print(f"Freed: {decimal(size_of([*deleted, *parts]) - size_of(parts))}")
        if size_of(parts) > limit:
            _log.warning("Keeping the rest, since it was used after a running job began.")
    print(f"Total: {decimal(size_of(parts))}")
    print_results([], {}, {"Cache": root})


def _bytes(text: str) -> int:
    """A bare number is refused, since as bytes it would empty the cache."""
    if not (size := _SIZE.fullmatch(text.strip())):
        raise UserError(
            f"--prune takes a size with its unit, such as 500MB or 1.5GB, not {text!r}."
        )
    number, prefix, is_binary = size.groups("")
    return int(float(number or 0) * (1024 if is_binary else 1000) ** " kmgt".index(prefix.lower()))


def _show(parts: list[Part], root: Path, title: str) -> None:
    import pandas as pd  # too slow for `--help`

    rows = []
    by_path = sorted(parts, key=lambda part: part.folder.path)
    for folder, group in groupby(by_path, lambda part: part.folder):
        own, name = [*group], folder.path.relative_to(root.resolve())
        used = datetime.fromtimestamp(max(part.last_used for part in own))
        rows.append((name, folder.kind, decimal(size_of(own)), f"{used:%Y-%m-%d}"))
    if rows:
        print_table(pd.DataFrame(rows, columns=["folder", "holds", "size", "last used"]), title)


if __name__ == "__main__":
    main()
