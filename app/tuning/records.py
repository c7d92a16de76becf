"""A search's folder, and `search.json` in it, which holds all of its state. No TensorFlow here."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from app.plans import Plan, conflicts, differences, newest_first
from app.tuning.settings import SearchSettings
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
        own = differences(_flags(settings), _flags(self.settings), "search")
        return conflicts(plan, self.plan, "search") + own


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
    searches = [each for each in map(SearchFolder, newest_first(first)) if each.holds_search()]
    same = [each for each in searches if not each.read().conflicts(plan, settings)]
    unfinished = [each for each in searches if not each.is_finished()]
    return next(iter([each for each in same if each in unfinished] + same + unfinished), None)


def _flags(settings: SearchSettings) -> dict[str, Any]:
    flags = asdict(settings)
    narrowing = flags.pop("narrowing")
    return flags | narrowing
