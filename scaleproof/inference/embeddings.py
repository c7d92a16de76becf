"""Embeddings of files, folders and Python's images, for `Model.embed`."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from scaleproof.errors import UserError
from scaleproof.images.resizing import rescaled
from scaleproof.inference.classifier import Classifier
from scaleproof.inference.stream import Reading, results


def embedder(model: Classifier, from_network: Callable[[], Classifier] | None = None) -> Classifier:
    """The model if it has the output `embedding`. Without it, a run's own network gives one."""
    if "embedding" in _blank_outputs(model):
        return model
    if from_network:
        return from_network()
    raise UserError(
        f"{model.name} has no output `embedding`, which only plain, jitter and robust have, since "
        "version 0.8. Load the folder of any run in its place."
    )


def embeddings(model: Classifier, images: Any, every: float) -> np.ndarray:
    """float32 (images, width), from an `embedder`."""

    def fitted(_: object, pixels: np.ndarray) -> np.ndarray:
        if not model.detection:
            return model.fitted(pixels)
        # A detector embeds only close-ups, and every image this small is one.
        side = max(model.detection.close_up_side // 2 - 1, 1)
        is_close_up = model.detection.is_close_up(max(pixels.shape[:2]), min(pixels.shape[:2]))
        return pixels if is_close_up else rescaled(pixels, side / max(pixels.shape[:2]))

    def answer(batch: list[np.ndarray]) -> np.ndarray:
        return model.outputs(batch)["embedding"]

    read = results(model, images, fitted, answer, Reading(_refuse, every))
    rows = [result.value for result in read if result.value is not None]
    return np.stack(rows) if rows else _blank_outputs(model)["embedding"][:0]


def _blank_outputs(model: Classifier) -> dict[str, np.ndarray]:
    return model.forward(np.zeros((1, *model.input_shape), np.uint8))


def _refuse(problem: str) -> NoReturn:
    raise UserError(f"{problem}. Leave it out, since every image gets a row.")
