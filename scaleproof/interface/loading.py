"""`scaleproof.load`: our own ONNX files open here, and all other models in `app`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from scaleproof.errors import UserError
from scaleproof.interface.process import borrowed
from scaleproof.interface.values import converted
from scaleproof.packages import imported
from scaleproof.tensorflow_setup import may_see_gpu

if TYPE_CHECKING:
    from scaleproof.inference.classifier import Classifier
    from scaleproof.interface.model import Model


def load_model(model: object, keywords: Mapping[str, object]) -> "Model":
    path = converted("model", model, Path)
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a run, an export or a model's file.")
    with borrowed():  # Importing the decoder changes a setting of Pillow's.
        from scaleproof.interface.model import Model

        if not keywords and (classifier := _without_tensorflow(path)):
            return Model(classifier)
    return imported("app.calls").load(path, keywords)


def _without_tensorflow(path: Path) -> "Classifier | None":
    from scaleproof.inference import exports, onnx_files, predictor

    if exports.is_onnx_file(path):
        return onnx_files.own_classifier(path, onnx_files.open_onnx(path))
    if exports.is_run(path) or not exports.is_export(path):
        return None
    version = exports.find_version(path)
    may_want_gpu = predictor.has_saved_model(version) and may_see_gpu()
    return None if may_want_gpu else predictor.onnx_predictor(version)
