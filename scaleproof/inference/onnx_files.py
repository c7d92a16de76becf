"""ONNX files in ONNX Runtime, and our own as a classifier. None of this needs TensorFlow."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from scaleproof.cluster import worker_threads
from scaleproof.cluster.files import by_content
from scaleproof.errors import UserError
from scaleproof.inference.classifier import Classifier, Outputs, joined
from scaleproof.inference.copies import copied_classifier
from scaleproof.inference.exports import (
    CARD_FILE,
    CARD_KEY,
    QUANTIZATION_KEY,
    RUN_FOLDER,
    ModelCard,
    parse_card,
    read_card,
)
from scaleproof.inference.run_copies import RunCopy

_FATAL_ONLY = 4  # Errors come as exceptions too.


class OnnxSession:
    """A model of one input, on the CPU. Weights in other files are read from beside it."""

    def __init__(self, model: Path | bytes) -> None:
        self._model = model.absolute() if isinstance(model, Path) else model
        self._session = _session(model, worker_threads())
        self.inputs = self._session.get_inputs()
        self.outputs = [output.name for output in self._session.get_outputs()]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.producer: str = self._session.get_modelmeta().producer_name
        self._on_one_core = _session(model, 1) if QUANTIZATION_KEY in self.metadata else None

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(model := self._model, bytes):
            return OnnxSession, (model,)
        weights = (x for x in model.parent.glob("*data") if x.name.startswith(model.stem))
        return by_content(open_onnx, model, [model, *filter(Path.is_file, weights)])

    def run(self, images: np.ndarray) -> Outputs:
        if self._on_one_core and len(images) > 1:
            # A batch would share one quantisation range, so an answer would depend on the others.
            with ThreadPoolExecutor(worker_threads() or os.cpu_count()) as pool:
                return joined(pool.map(partial(self._run, self._on_one_core), images[:, None]))
        return self._run(self._session, images)

    def _run(self, session: onnxruntime.InferenceSession, images: np.ndarray) -> Outputs:
        outputs = session.run(self.outputs, {self.inputs[0].name: images})
        return dict(zip(self.outputs, outputs, strict=True))


def _session(model: Path | bytes, threads: int) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, _FATAL_ONLY
    # Idle threads would otherwise spin, and take cores from other calls and from decoding.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def open_onnx(path: Path) -> OnnxSession:
    try:
        return OnnxSession(path)
    except Exception as error:  # ONNX Runtime's exceptions share no other base
        reason = " ".join(str(error).split())[-300:].rstrip(".")
        raise UserError(
            f"Cannot load {path}: {reason}. Export it again. If it came with a .data file, keep "
            "that beside it under the same name."
        ) from error


def load_onnx(path: Path) -> Classifier:
    """A `model.onnx` that `scaleproof export` wrote, wherever it lies.

    Example:
        model = load_onnx(Path("saved_models/flowers/1/model.onnx"))
        label = model.forward(model.read(Path("rose.jpg"))[None])["label"]
    """
    if model := own_classifier(path, open_onnx(path)):
        return model
    raise UserError(
        f"{path} does not carry a scaleproof model's classes and size. Write it with "
        "`scaleproof export RUN --format onnx`. `evaluate` also takes other ONNX files."
    )


def own_classifier(path: Path, session: OnnxSession) -> Classifier | None:
    """None for a file from elsewhere."""
    version = path.resolve().parent
    if (version / CARD_FILE).is_file() and is_of_version(path, session, card := read_card(version)):
        name, copy = "/".join([*version.parts[-2:], path.name]), RunCopy(version / RUN_FOLDER)
        facts = (card.class_names, card.input_shape, card.fit)
        model = Classifier(name, session.run, *facts, run_copy=copy, **card.abilities())
    elif session.metadata.get(CARD_KEY):
        model = copied_classifier(path.name, path, session.metadata, session.run)
    else:
        return None
    return replace(model, uses_tensorflow=False)


def is_of_version(path: Path, session: OnnxSession, card: ModelCard) -> bool:
    """Whether the file was exported from the same run as the version that has this card."""
    if text := session.metadata.get(CARD_KEY):
        return parse_card(text, path).run_id == card.run_id
    # Files from before version 0.5 carry no card.
    return [(each.name, each.type) for each in session.inputs] == [("images", "tensor(uint8)")]
