"""Progress on standard error: a live bar on a terminal, an occasional line in a log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_SECONDS_BETWEEN_UPDATES, _SECONDS_BETWEEN_LINES = 0.1, 10.0
_log = logging.getLogger(__name__)


@contextmanager
def track(description: str, total: int, unit: str = "images") -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each amount of work done. It is cheap to call for each image.

    Nothing is shown unless this package logs at INFO, as it does under the commands.
    """
    live = stderr.is_terminal and _log.isEnabledFor(logging.INFO)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=stderr,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=not live,
    )
    task = bar.add_task(description, total=total, status="")
    interval = _SECONDS_BETWEEN_UPDATES if live else _SECONDS_BETWEEN_LINES
    started = last_report = time.monotonic()
    done = 0

    def advance(amount: int) -> None:
        nonlocal done, last_report
        done += amount
        if (now := time.monotonic()) - last_report < interval:
            return
        last_report, speed = now, max(done, 1) / (now - started)
        left = timedelta(seconds=round(max(total - done, 0) / speed))
        status = f"{done:,}/{total:,}, {speed:,.0f} {unit}/s, {left} left"
        bar.update(task, completed=done, status=status)
        if not live:
            _log.info("%s: %s", description, status)

    with bar:
        yield advance
