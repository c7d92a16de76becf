"""What a path on the command line is: a run, an export, or somebody else's model."""

import zipfile
from pathlib import Path

import h5py

from app.inference.conversion import why_unreadable
from app.inference.foreign import foreign_classifier
from app.inference.foreign_graphs import (
    keras_graph,
    onnx_graph,
    open_saved_model,
    saved_model_graph,
)
from app.inference.settings import ForeignSettings
from app.inference.trained import from_run
from app.runs import Run, is_run
from app.runs.exports import copied_run
from app.runs.run import run_holding
from scaleproof.errors import UserError
from scaleproof.inference import exports
from scaleproof.inference.classifier import Classifier
from scaleproof.inference.copies import copied_classifier
from scaleproof.inference.onnx_files import open_onnx, own_classifier
from scaleproof.inference.predictor import open_version
from scaleproof.inference.session import ModelSession
from scaleproof.tensorflow_setup import use_full_precision


def load_classifier(path: Path, settings: ForeignSettings) -> Classifier:
    """Any model as a classifier. The settings bear only on one that was not trained here."""
    use_full_precision()
    real = path.resolve()
    if is_run(real):
        return from_run(Run(path))
    if run := run_holding(path):
        return from_run(run)
    if real.name == "saved_model.pb":
        path = real.parent
    if exports.is_export(path):
        return _with_run(open_version(exports.find_version(path)))
    name, suffix = path.name, path.suffix.lower() if path.is_file() else None
    if suffix == ".onnx":
        session = open_onnx(path)
        if ours := own_classifier(path, session):
            return _with_run(ours)
        graph = onnx_graph(path, session)
    # Up to TensorFlow 2.12, a .keras file was HDF5.
    elif suffix == ".keras" and (zipfile.is_zipfile(path) or not h5py.is_hdf5(path)):
        graph = keras_graph(path)
    elif (path / "saved_model.pb").is_file() or exports.versions(path):
        name = "/".join(path.resolve().parts[-2 if path.name.isdigit() else -1 :])
        loaded = open_saved_model(folder := exports.find_version(path))
        if hasattr(loaded, "scaleproof_metadata"):
            stored = loaded.scaleproof_metadata().items()
            metadata = {key: text.numpy().decode() for key, text in stored}
            file = folder / "saved_model.pb"
            return _with_run(copied_classifier(name, file, metadata, ModelSession(folder).run))
        graph = saved_model_graph(folder, loaded)
    else:
        raise UserError(why_unreadable(path))
    return foreign_classifier(name, path, graph, settings)


def _with_run(model: Classifier) -> Classifier:
    model.run = copied_run(model.run_copy) if model.run_copy else None
    return model
