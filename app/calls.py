"""`train`, `load` and `evaluate`: read the keywords, borrow the process, do as the command does."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from app import train as train_command
from app.evaluation.settings import EvaluationSettings
from app.flags import read_keywords
from app.inference.settings import ForeignSettings
from app.keywords import with_keywords
from app.runs import Plan, Run
from scaleproof.cluster import on_cluster
from scaleproof.errors import UserError
from scaleproof.interface.process import borrowed, seeds_kept
from scaleproof.interface.values import converted

if TYPE_CHECKING:
    from app.evaluation.results import Results
    from scaleproof.inference.classifier import Classifier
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
    with borrowed(tensorflow=True), seeds_kept(), on_cluster(flags.cluster):
        from app import workflow

        options = {"resume": flags.resume, "tensorboard": flags.tensorboard}
        options["allow_no_key"] = flags.allow_no_key
        if (outcome := workflow.train(flags.plan, flags.out, **options)) is None:
            return None
        _announce(outcome.headlines, outcome.run.report_path)
    return TrainedRun(outcome.run.folder.absolute())


def load(path: Path, keywords: Mapping[str, object]) -> "Model":
    settings = with_keywords(ForeignSettings(), keywords)
    with borrowed(tensorflow=True), seeds_kept():
        from scaleproof.interface.model import Model

        classifier = _described(path, settings)
        run = classifier.run
        has_network = run and run.model_path.is_file() and not classifier.detection
        return Model(classifier, partial(_embedder, run) if run and has_network else None)


def _described(path: Path, settings: ForeignSettings) -> "Classifier":
    """The model, which the keywords must describe if and only if it was not trained here."""
    from app.evaluation.scoring.classes import read_class_order
    from app.inference.loading import load_classifier

    classifier = load_classifier(path, settings)
    if not classifier.foreign and settings != ForeignSettings():
        raise UserError(
            f"{path} knows its own pixels, size, fit and classes. Leave out the keywords: "
            "they describe models that were not trained here."
        )
    if not classifier.knows_pixels:
        raise UserError(
            f"{path} does not say which pixels it takes. Give pixel_range, such as (0, 1) or "
            "(0, 255), with any pixel_mean and pixel_std. `evaluate` finds them from your data."
        )
    if settings.class_order:
        names = tuple(read_class_order(settings.class_order))
        if len(names) != (outputs := len(classifier.class_names)):
            raise UserError(f"class_order must name each of the {outputs:,} outputs of {path}.")
        classifier = replace(classifier, class_names=names)
    return classifier


def _embedder(run: Run) -> "Classifier":
    from app.inference.trained import from_run

    with seeds_kept():
        return from_run(run, method=lambda own, x: {"embedding": own.look(x)["embedding"]})


def evaluate(models: Sequence[object], keywords: Mapping[str, object]) -> "Results":
    paths = tuple(converted("a model", model, Path) for model in models)
    settings = with_keywords(EvaluationSettings(models=paths), keywords)
    with borrowed(tensorflow=True), seeds_kept(), on_cluster(settings.cluster):
        from app.evaluation import evaluator
        from app.evaluation.report.page import REPORT

        folder, results = evaluator.evaluate(settings)
        _announce(results.headlines, folder / REPORT)
    return results


def _announce(headlines: Sequence[str], report: Path) -> None:
    for line in (*headlines, f"Report: {report}"):
        _log.info("%s", line)
