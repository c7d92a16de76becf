"""Show the cache's folders, or clear them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from rich.filesize import decimal

from app.console import command, parse, print_results, print_table
from pipelines.records.cache import cache_path
from pipelines.records.cache_folders import cache_folders

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Flags:
    """Show the cache's folders and their sizes. SCALEPROOF_CACHE sets where the cache is."""

    clear: bool = False
    """Delete them. Folders that are being built stay, and so do files from elsewhere."""


@command
def main(argv: Sequence[str] | None = None) -> None:
    flags = parse(Flags, argv, prog="scaleproof cache")
    import pandas as pd  # too slow for `--help`

    root, rows, total = cache_path(), [], 0
    for folder in cache_folders(root):
        name, size = folder.path.relative_to(root.resolve()), sum(folder.files().values())
        if flags.clear and not folder.clear():
            _log.warning("Keeping %s, since another process is writing to it.", name)
            continue
        rows.append((name, folder.kind, decimal(size)))
        total += size
    if rows:
        table = pd.DataFrame(rows, columns=["folder", "holds", "size"])
        print_table(table, "Cleared" if flags.clear else "Cached")
    print(f"{'Freed' if flags.clear else 'Total'}: {decimal(total)}")
    print_results([], {}, {"Cache": root})


if __name__ == "__main__":
    main()
