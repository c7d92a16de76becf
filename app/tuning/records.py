"""A search's folder, and `search.json` in it, which holds all of its state. No TensorFlow here."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from app.plans import Plan
from app.tuning.settings import SearchSettings, flag, spaced
from app.tuning.trials import Trial
from pipelines.atomic import write_text
from pipelines.errors import UserError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class SearchRecord:
    """One file replaced at a stroke, so that no kill can put settings and trials out of step."""

    plan: Plan
    settings: SearchSettings
    fingerprint: str
    trials: tuple[Trial, ...] = ()
    format_version: int = FORMAT_VERSION

    def to_json(self) -> str:
        return _RECORD.dump_json(self, indent=2).decode() + "\n"

    @classmethod
    def from_json(cls, text: str) -> Self:
        if json.loads(text)["format_version"] > FORMAT_VERSION:
            raise UserError("A newer scaleproof began this search. Upgrade to take part in it.")
        return _RECORD.validate_json(text)

    def conflicts(self, plan: Plan, settings: SearchSettings) -> list[str]:
        """The flags that differ. Data may move, and the export may go elsewhere."""
        asked, stored = _deciding_flags(plan, settings), _deciding_flags(self.plan, self.settings)
        if plan.precision == "auto":
            del asked["precision"]
        if asked["recipe"] != stored["recipe"]:
            asked = {"recipe": asked["recipe"]}
        return [
            f"{flag(name)} is {_shown(value)}, but the search has {_shown(stored.get(name))}"
            for name, value in asked.items()
            if value != stored.get(name)
        ]


_RECORD: TypeAdapter[Any] = TypeAdapter(SearchRecord)


class SearchFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.resolve().name
        self.record_path = path / "search.json"
        self.trials_path = path / "trials.csv"
        self.report_path = path / "report.html"
        self.best = path / "best"
        self.baseline = path / "baseline"
        self.checkpoints = path / "checkpoints"
        self.logs = path / "logs"

    def holds_search(self) -> bool:
        return self.record_path.is_file()

    def is_finished(self) -> bool:
        return self.report_path.is_file()

    def read(self) -> SearchRecord:
        try:
            return SearchRecord.from_json(self.record_path.read_text(encoding="utf-8-sig"))
        except (ValidationError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{self.record_path} is damaged. Restore it, or search again. Cause: {error}"
            ) from error

    def write(self, record: SearchRecord) -> None:
        write_text(self.record_path, record.to_json())

    def check_resumable(self, plan: Plan, settings: SearchSettings) -> None:
        if differing := self.read().conflicts(plan, settings):
            raise UserError(
                f"Cannot resume {self.path} with other settings: {'; '.join(differing)}. Use only "
                f"`--out {self.path} --resume` to go on, or drop --resume to start a new search."
            )


def find_resumable(plan: Plan, settings: SearchSettings, first: Path) -> SearchFolder | None:
    """The search that a repeated command means, among `first` and its numbered successors.

    That is the newest with the same settings, an unfinished one first. Failing that it is the
    newest unfinished one, so that the user hears which settings differ.
    """
    numbers = {first: 1}
    for path in first.parent.glob("*"):
        stem, _, number = path.name.rpartition("-")
        if stem == first.name and number.isdecimal():
            numbers[path] = int(number)
    searches = [
        (not folder.read().conflicts(plan, settings), not folder.is_finished(), number, path)
        for path, number in numbers.items()
        if (folder := SearchFolder(path)).holds_search()
    ]
    is_same, is_unfinished, _, path = max(searches, default=(False, False, 0, first))
    return SearchFolder(path) if is_same or is_unfinished else None


def _deciding_flags(plan: Plan, settings: SearchSettings) -> dict[str, Any]:
    recipe = plan.recipe
    flags: dict[str, Any] = {"recipe": recipe.name, "protocol": plan.protocols}
    flags |= {"seed": plan.seed, "precision": plan.precision}
    groups = (plan.data, recipe.network, recipe.schedule, recipe.augmentation, settings)
    for group in (*groups, settings.narrowing):
        flags |= asdict(group)
    del flags["data"], flags["narrowing"]
    return flags


def _shown(value: object) -> str:
    return "unset" if value in (None, ()) else spaced(value)
