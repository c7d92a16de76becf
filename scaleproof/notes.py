"""Notes and warnings on standard error."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.text import Text

from scaleproof.packages import PACKAGES
from scaleproof.progress import stderr

# Class and file names may hold control characters, which a terminal would interpret.
_VISIBLE_CONTROLS = {
    code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"
}


def printable(value: object, style: str = "") -> Text:
    text = str(value).encode(errors="backslashreplace").decode()
    return Text(text.translate(_VISIBLE_CONTROLS), style)


class _NoteHandler(logging.Handler):
    """Writes through the progress bars' console, so that notes appear above a live bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            stderr.print(printable(self.format(record)))
        else:
            stderr.print(printable(f"{record.levelname.title()}: {self.format(record)}", "yellow"))


@contextmanager
def notes_shown() -> Iterator[None]:
    """For a command, which owns every logger in its process."""
    with ExitStack() as shown:
        # Under `python -m app.NAME`, a command's own logger is called `__main__`.
        for name in ("scaleproof", *PACKAGES, "__main__"):
            shown.enter_context(logger_shown(name))
        yield


@contextmanager
def logger_shown(name: str) -> Iterator[None]:
    """Show what this logger and those below it say, from INFO up."""
    logger = logging.getLogger(name)
    level, propagate, handlers = logger.level, logger.propagate, logger.handlers
    logger.setLevel(logging.INFO)
    logger.propagate, logger.handlers = False, [_NoteHandler()]
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.propagate, logger.handlers = propagate, handlers
