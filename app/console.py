"""What every command shares: flags, notes, tables and error messages."""

import atexit
import functools
import gc
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import tyro
from rich import box
from rich.console import Console
from rich.table import Table

from scaleproof.errors import UserError
from scaleproof.installation import missing_packages_explained
from scaleproof.notes import notes_shown, printable
from scaleproof.progress import stderr

if TYPE_CHECKING:
    import pandas as pd

Flags = TypeVar("Flags")
Arguments = ParamSpec("Arguments")


def command(main: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Show the library's notes while `main` runs, and end a user's mistake with no traceback."""

    @functools.wraps(main)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        atexit.register(gc.freeze)  # Python's last collections take a second with TensorFlow.
        try:
            with notes_shown(), missing_packages_explained():
                main(*args, **kwargs)
                sys.stdout.flush()
        except BrokenPipeError:  # as in `scaleproof predict ... | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise SystemExit(141) from None
        except (UserError, OSError) as error:
            _say(f"Error: {error}", error, "red")
            raise SystemExit(2) from None
        except KeyboardInterrupt as interrupt:
            _say("Interrupted.", interrupt, "yellow")
            raise SystemExit(130) from None

    return run


def parse(flags: type[Flags], argv: Sequence[str] | None, *, prog: str) -> Flags:
    """Read a dataclass from the command line. Nested fields become flags without a prefix."""
    return tyro.cli(flags, args=argv, prog=prog, config=(tyro.conf.OmitArgPrefixes,))


def drawn(frame: "pd.DataFrame", **options: Any) -> Table:
    """A table for the terminal, with each cell as `str` gives it."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, **options)
    for position, column in enumerate(frame.columns):
        table.add_column(
            printable(column), justify="right" if position else "left", overflow="fold"
        )
    for row in frame.itertuples(index=False):
        table.add_row(*map(printable, row))
    return table


def print_table(frame: "pd.DataFrame", title: str) -> None:
    # A file or a pipe has no width, so nothing in it is wrapped.
    stdout = Console(highlight=False, width=None if sys.stdout.isatty() else 10_000)
    stdout.print(printable(title, "bold"), drawn(frame), "", sep="\n")


def print_results(
    headlines: Sequence[str], tables: Mapping[str, "pd.DataFrame"], paths: Mapping[str, Path | None]
) -> None:
    """A command's last output. Paths below the working directory are shown relative to it."""
    for sentence in headlines:
        print(printable(sentence).plain, end="\n\n")
    for title, table in tables.items():
        print_table(table, title)
    for label, path in paths.items():
        if path is not None:
            short = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
            print(printable(f"{label}: {short}").plain)


def _say(message: str, cause: BaseException, style: str) -> None:
    stderr.print(printable("\n".join([message, *getattr(cause, "__notes__", ())]), style))
