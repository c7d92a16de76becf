"""What a path on the command line is: a run, an export, or somebody else's model."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from app.evaluation.foreign import ForeignModel
from app.evaluation.graphs import keras_graph, saved_model_graph
from app.evaluation.predictions import VOTE, Classify, classifier, use_full_precision
from app.evaluation.settings import EvaluationSettings
from app.models.loading import load_trained
from app.runs import Run, is_run
from app.serving import catalog
from app.serving.predictor import Predictor
from pipelines.errors import UserError
from pipelines.settings import Fit, Shape

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedModel:
    name: str
    classify: Classify
    shape: Shape
    fit: Fit
    classes: int
    parameters: int | None = None
    run: Run | None = None
    """The run that trained it, or the copy of that run's records in an export."""


def load_models(settings: EvaluationSettings) -> list[LoadedModel]:
    """Open every model, under names that tell them apart."""
    use_full_precision()
    models = [_load(path, settings) for path in settings.models]
    names = _distinct([model.name for model in models], settings.models)
    return [replace(model, name=name) for model, name in zip(models, names, strict=True)]


def _load(path: Path, settings: EvaluationSettings) -> LoadedModel:
    real = path.resolve()
    if is_run(real):
        return _from_run(Run(path))
    if is_run(real.parent) and real == Run(real.parent).model_path:
        return _from_run(Run(real.parent))
    if real.name == "saved_model.pb":
        path = real.parent
    if catalog.is_export(path):
        return _from_export(Predictor.open(path))

    if path.is_file() and path.suffix == ".keras":
        name, graph = path.name, keras_graph(path)
    elif (path / "saved_model.pb").is_file() or catalog.versions(path):
        name = "/".join(path.resolve().parts[-2 if path.name.isdigit() else -1 :])
        graph = saved_model_graph(catalog.find_version(path))
    else:
        raise UserError(
            f"{path} is not a run, an export, a .keras file or a SavedModel's folder. "
            'Save a Keras model with model.save("name.keras").'
        )
    model = ForeignModel(str(path), graph, settings.foreign)
    if graph.rescales is False and graph.input.dtype.is_floating and not settings.foreign.is_given:
        _log.warning(
            "%s has no layer that rescales pixels, and gets them from 0 to 255. If it was trained "
            "on 0 to 1, give --pixel-range 0 1.",
            path,
        )
    shape, fit, classes = model.shape, settings.foreign.fit, model.classes
    return LoadedModel(name, model.probabilities, shape, fit, classes, graph.parameters)


def _from_run(run: Run) -> LoadedModel:
    manifest = run.manifest()
    model = load_trained(run.trained_model_path())
    shape, fit, classes = manifest.input_shape, manifest.data.fit, len(manifest.class_names)
    return LoadedModel(run.name, classifier(model), shape, fit, classes, model.count_params(), run)


def _from_export(export: Predictor) -> LoadedModel:
    run = Run.open(export.folder / catalog.RUN_FOLDER)
    classes = len(export.class_names)
    return LoadedModel(
        export.name, export.probabilities, export.input_shape, export.fit, classes, run=run
    )


def _distinct(names: Sequence[str], paths: Sequence[Path]) -> list[str]:
    """Models that share a name go by their paths, and then by their places."""
    distinct = list(names)
    for longer in (map(str, paths), (f"{path} ({at})" for at, path in enumerate(paths, 1))):
        times = Counter([*distinct, VOTE])
        distinct = [
            name if times[name] == 1 else other
            for name, other in zip(distinct, longer, strict=True)
        ]
    return distinct
