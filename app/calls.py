"""`train`, `load` and `evaluate`: read the keywords, borrow the process, do as the command does."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from app import train as train_command
from app.evaluation.settings import EvaluationSettings
from app.flags import read_keywords
from app.inference.settings import ForeignSettings
from app.keywords import with_keywords
from app.runs import Plan, Run
from scaleproof.errors import UserError
from scaleproof.interface.process import borrowed, seeds_kept
from scaleproof.interface.values import converted

if TYPE_CHECKING:
    from app.evaluation.results import Results
    from scaleproof.interface.model import Model

_log = logging.getLogger(__name__)


class TrainedRun(Run):
    """A finished run. It stands for its folder wherever a path is taken."""

    def __fspath__(self) -> str:
        return str(self.folder)

    __str__ = __fspath__

    def __repr__(self) -> str:
        return f"TrainedRun({str(self)!r})"


def train(data: object, keywords: Mapping[str, object]) -> TrainedRun | None:
    given = {**keywords} if data is None else {"data": data, **keywords}
    flags = read_keywords(train_command.Flags, Plan(), Run, given)
    train_command.check(flags)
    with borrowed(), seeds_kept():
        from app import workflow

        options = {"resume": flags.resume, "tensorboard": flags.tensorboard}
        options["allow_no_key"] = flags.allow_no_key
        if (outcome := workflow.train(flags.plan, flags.out, **options)) is None:
            return None
        _announce(outcome.headlines, outcome.run.report_path)
    return TrainedRun(outcome.run.folder.absolute())


def load(model: object, keywords: Mapping[str, object]) -> "Model":
    path, settings = converted("model", model, Path), with_keywords(ForeignSettings(), keywords)
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a run, an export or a model's file.")
    with borrowed(), seeds_kept():
        from scaleproof.interface.model import Model

        return Model.open(path, settings)


def evaluate(models: Sequence[object], keywords: Mapping[str, object]) -> "Results":
    paths = tuple(converted("a model", model, Path) for model in models)
    settings = with_keywords(EvaluationSettings(models=paths), keywords)
    with borrowed(), seeds_kept():
        from app.evaluation import evaluator
        from app.evaluation.report.page import REPORT

        folder, results = evaluator.evaluate(settings)
        _announce(results.headlines, folder / REPORT)
    return results


def _announce(headlines: Sequence[str], report: Path) -> None:
    for line in (*headlines, f"Report: {report}"):
        _log.info("%s", line)
