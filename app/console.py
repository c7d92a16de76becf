"""What every command shares: flags, notes, tables and error messages."""

import functools
import importlib
import logging
import os
import platform
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import tyro
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pipelines.errors import UserError
from pipelines.progress import stderr

if TYPE_CHECKING:
    import pandas as pd

Flags = TypeVar("Flags")
Arguments = ParamSpec("Arguments")

_PACKAGES = ("app", "pipelines")
# Class and file names may hold control characters, which a terminal would interpret.
_VISIBLE_CONTROLS = {
    code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"
}


def command(main: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Show the library's notes while `main` runs, and end a user's mistake with no traceback."""

    @functools.wraps(main)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        try:
            with notes_shown():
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


def load_tensorflow() -> None:
    """Import TensorFlow without its start-up noise. Call it after parsing: it takes seconds.

    Setting `TF_CPP_MIN_LOG_LEVEL=0` brings the noise back, to debug a GPU that is not found.
    """
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Otherwise the first operation, or the first session, reserves nearly all of every GPU.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if platform.machine() == "x86_64":  # Without AVX-512, TensorFlow would leave oneDNN off.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        importlib.import_module("tensorflow")
    else:
        with _native_stderr_discarded():
            import tensorflow as tf

            tf.config.list_physical_devices()
        tf.get_logger().setLevel(logging.ERROR)
        logging.getLogger("absl").setLevel(logging.ERROR)
    # TensorFlow has imported Keras, and with it the user's keras.json.
    importlib.import_module("keras").config.set_image_data_format("channels_last")


def drawn(frame: "pd.DataFrame", **options: Any) -> Table:
    """A table for the terminal, with each cell as `str` gives it."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, **options)
    for position, column in enumerate(frame.columns):
        table.add_column(_text(column), justify="right" if position else "left", overflow="fold")
    for row in frame.itertuples(index=False):
        table.add_row(*map(_text, row))
    return table


def print_table(frame: "pd.DataFrame", title: str) -> None:
    # A file or a pipe has no width, so nothing in it is wrapped.
    stdout = Console(highlight=False, width=None if sys.stdout.isatty() else 10_000)
    stdout.print(_text(title, "bold"), drawn(frame), "", sep="\n")


def print_results(
    headlines: Sequence[str], tables: Mapping[str, "pd.DataFrame"], paths: Mapping[str, Path | None]
) -> None:
    """A command's last output. Paths below the working directory are shown relative to it."""
    for sentence in headlines:
        print(_text(sentence).plain, end="\n\n")
    for title, table in tables.items():
        print_table(table, title)
    for label, path in paths.items():
        if path is not None:
            short = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
            print(_text(f"{label}: {short}").plain)


def _text(value: object, style: str = "") -> Text:
    printable = str(value).encode(errors="backslashreplace").decode()
    return Text(printable.translate(_VISIBLE_CONTROLS), style)


def _say(message: str, cause: BaseException, style: str) -> None:
    stderr.print(_text("\n".join([message, *getattr(cause, "__notes__", ())]), style))


class _NoteHandler(logging.Handler):
    """Writes through the progress bars' console, so that notes appear above a live bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            stderr.print(_text(self.format(record)))
        else:
            stderr.print(_text(f"{record.levelname.title()}: {self.format(record)}", "yellow"))


@contextmanager
def notes_shown() -> Iterator[None]:
    handler = _NoteHandler()
    # Under `python -m app.NAME`, a command's own logger is called `__main__`.
    loggers = [logging.getLogger(name) for name in (*_PACKAGES, "__main__")]
    before = [(logger.level, logger.propagate, logger.handlers) for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.propagate, logger.handlers = False, [handler]
    try:
        yield
    finally:
        for logger, (level, propagate, handlers) in zip(loggers, before, strict=True):
            logger.setLevel(level)
            logger.propagate, logger.handlers = propagate, handlers


@contextmanager
def _native_stderr_discarded() -> Iterator[None]:
    """TensorFlow's C++ writes some lines before it reads any setting for its log level."""
    sys.stderr.flush()
    original = os.dup(2)
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)
