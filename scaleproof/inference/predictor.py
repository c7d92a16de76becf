"""An export as a classifier. It needs a model file, and none of the model's code."""

from pathlib import Path
from typing import Self

from scaleproof.inference.classifier import Classifier
from scaleproof.inference.exports import (
    ONNX_FILE,
    RUN_FOLDER,
    SAVED_MODEL_FILE,
    find_version,
    read_card,
)
from scaleproof.inference.onnx_files import OnnxSession, is_of_version, open_onnx
from scaleproof.inference.run_copies import RunCopy
from scaleproof.inference.session import ModelSession
from scaleproof.tensorflow_setup import sees_gpu


class Predictor(Classifier):
    """One version of an export, named as in `flowers/3`. It takes any height and width.

    Without a `session` it runs the SavedModel. `open_version` chooses the runtime.

    Example:
        predictor = open_version(Path("saved_models/flowers/3"))
        probabilities = predictor.probabilities(predictor.read(Path("rose.jpg"))[None])
    """

    def __init__(self, version: Path, session: OnnxSession | None = None) -> None:
        self.folder = version
        self.card = card = read_card(version)
        self.session = session or ModelSession(version)
        super().__init__(
            "/".join(version.absolute().parts[-2:]),
            *(self.session.run, card.class_names, card.input_shape, card.fit),
            run_copy=RunCopy(version / RUN_FOLDER),
            uses_tensorflow=session is None,
            **card.abilities(),
        )

    @classmethod
    def open(cls, path: Path | str) -> Self:
        """Load the SavedModel of an export's latest version, one version, or a run's export."""
        return cls(find_version(Path(path)))


def open_version(version: Path) -> Predictor:
    """Run its `model.onnx` in ONNX Runtime, unless it has none or TensorFlow sees a GPU.

    TensorFlow is imported only for the SavedModel, or to ask it on a machine with a GPU's driver.
    """
    wants_gpu = (version / ONNX_FILE).is_file() and has_saved_model(version) and sees_gpu()
    return (None if wants_gpu else onnx_predictor(version)) or Predictor(version)


def onnx_predictor(version: Path) -> Predictor | None:
    """None if the version has no `model.onnx`, or one that is another model's."""
    card, file = read_card(version), version / ONNX_FILE
    if file.is_file() and is_of_version(file, session := open_onnx(file), card):
        return Predictor(version, session)
    return None


def has_saved_model(version: Path) -> bool:
    return (version / SAVED_MODEL_FILE).is_file()
