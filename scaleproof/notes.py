"""Notes and warnings on standard error."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rich.text import Text

from scaleproof.progress import stderr

_PACKAGES = ("app", "pipelines", "scaleproof")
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
