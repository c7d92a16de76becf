"""What a path on the command line is: a run, an export, or somebody else's model."""

import logging
from pathlib import Path

from app.inference import exports
from app.inference.classifier import Classifier, use_full_precision
from app.inference.foreign import ForeignModel
from app.inference.foreign_graphs import keras_graph, saved_model_graph
from app.inference.predictor import Predictor
from app.inference.settings import ForeignSettings
from app.inference.trained import from_run
from app.runs import Run, is_run
from pipelines.errors import UserError

_log = logging.getLogger(__name__)


def load_classifier(path: Path, settings: ForeignSettings) -> Classifier:
    use_full_precision()
    real = path.resolve()
    if is_run(real):
        return from_run(Run(path))
    if is_run(real.parent) and real == Run(real.parent).model_path:
        return from_run(Run(real.parent))
    if real.name == "saved_model.pb":
        path = real.parent
    if exports.is_export(path):
        predictor = Predictor.open(path)
        Run.open(predictor.folder / exports.RUN_FOLDER)  # which says what it must not be scored on
        return predictor
    if path.is_file() and path.suffix == ".keras":
        name, graph = path.name, keras_graph(path)
    elif (path / "saved_model.pb").is_file() or exports.versions(path):
        name = "/".join(path.resolve().parts[-2 if path.name.isdigit() else -1 :])
        graph = saved_model_graph(exports.find_version(path))
    else:
        raise UserError(
            f"{path} is not a run, an export, a .keras file or a SavedModel's folder. "
            'Save a Keras model with model.save("name.keras").'
        )
    model = ForeignModel(str(path), graph, settings)
    if graph.rescales is False and graph.input.dtype.is_floating and not settings.is_given:
        _log.warning(
            "%s has no layer that rescales pixels, and gets them from 0 to 255. If it was trained "
            "on 0 to 1, give --pixel-range 0 1.",
            path,
        )
    numbers = tuple(map(str, range(model.classes)))
    return Classifier(name, model.forward, numbers, model.shape, settings.fit, graph.parameters)
