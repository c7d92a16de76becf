"""The trials, and `search.json`, which holds all of a search's state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from app.runs import Folder, Record
from app.tuning.settings import SearchPlan

Values = dict[str, Any]
"""A configuration: a value for each of a space's active dimensions."""


@dataclass(frozen=True)
class Trial:
    """One configuration at one budget."""

    number: int
    """From 1, which is the baseline."""
    values: Values
    epochs: int
    parameters: int
    can_win: bool = True
    """False for a baseline that lies outside the user's limits."""
    bracket: int | None = None
    """Its bracket under Hyperband."""
    status: Literal["waiting", "running", "completed", "failed"] = "waiting"
    score: float | None = None
    seconds: float | None = None
    """Spent in training steps, over all its epochs."""
    workers_lost: int = 0
    message: str = ""

    @property
    def is_over(self) -> bool:
        return self.status in ("completed", "failed")


@dataclass(frozen=True, kw_only=True)
class SearchRecord(Record, SearchPlan):
    """Settings and trials are in one file, so that they are replaced atomically."""

    trials: tuple[Trial, ...] = ()


class Search(Folder[SearchRecord]):
    noun, command, suffix = "search", "tune", "-search"
    manifest_file, manifest_type = "search.json", SearchRecord


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """The completed trials: the longest trained first, then the best, then the smallest."""
    completed = (trial for trial in trials if trial.status == "completed")
    return sorted(completed, key=lambda t: (-t.epochs, -(t.score or 0), t.parameters, t.number))


def winner(trials: Sequence[Trial]) -> Trial | None:
    return next((trial for trial in ranked(trials) if trial.can_win), None)
