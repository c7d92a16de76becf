"""Embeddings of files, folders and Python's images, for `Model.embed`."""

from typing import Any, NoReturn

import numpy as np

from app.inference.classifier import Classifier
from app.inference.files import read_batches
from app.inference.trained import from_run
from pipelines.errors import UserError


def embedder(model: Classifier) -> Classifier:
    """The model if it has the output `embedding`. Without it, a run's own network gives one."""
    if "embedding" in _blank_outputs(model):
        return model
    if model.run and model.run.model_path.is_file():
        return from_run(model.run, method=lambda own, x: {"embedding": own.look(x)["embedding"]})
    raise UserError(
        f"{model.name} has no output `embedding`, which only plain, jitter and robust have, since "
        "version 0.8. Load the folder of any run in its place."
    )


def embeddings(model: Classifier, images: Any) -> np.ndarray:
    """float32 (images, width), from an `embedder`."""
    batches = read_batches(model, images, lambda _, pixels: model.fitted(pixels), _refuse)
    parts = [model.outputs([pixels for _, pixels in batch])["embedding"] for batch in batches]
    return np.concatenate(parts or [_blank_outputs(model)["embedding"][:0]])


def _blank_outputs(model: Classifier) -> dict[str, np.ndarray]:
    return model.forward(np.zeros((1, *model.input_shape), np.uint8))


def _refuse(problem: str) -> NoReturn:
    raise UserError(f"{problem}. Leave it out, since every image gets a row.")
