"""The rows of `predict` and `Model.predict`: classes or objects, for images and videos."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from scaleproof.inference import labels
from scaleproof.inference.batches import Result
from scaleproof.inference.classifier import Classifier, Outputs
from scaleproof.inference.objects import OBJECTS, with_objects
from scaleproof.inference.stream import Reading, results

Row = dict[str, Any]
"""A `label`, its `probability`, and corners or the model's further outputs."""
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def classify(
    model: Classifier,
    images: Any,
    top_k: int,
    reading: Reading,
    min_probability: float | None = None,
) -> Iterator[Result]:
    """Each value is an image's `top_k` rows."""

    def answer(batch: list[np.ndarray]) -> Iterator[list[Row]]:
        outputs = _outputs(model, batch, min_probability)
        names, probabilities = labels.ranked(outputs, model.class_names, top_k)
        further = sorted(outputs.keys() - {"probabilities", "label", "embedding", *OBJECTS})
        for at in range(len(batch)):
            rest = {name: outputs[name][at].tolist() for name in further}
            ranking = zip(names[at], probabilities[at].tolist(), strict=True)
            yield [{"label": label, "probability": p} | rest for label, p in ranking]

    return results(model, images, lambda _, pixels: model.fitted(pixels), answer, reading)


def find_objects(
    model: Classifier, images: Any, reading: Reading, min_probability: float | None = None
) -> Iterator[Result]:
    """Each value has a row an object, the most certain first, or one empty row if there is none."""

    def with_size(_: int, pixels: np.ndarray) -> tuple[np.ndarray, tuple[int, ...]]:
        return model.fitted(pixels), pixels.shape[1::-1]  # A very large photo is reduced.

    def answer(batch: list[tuple[np.ndarray, tuple[int, ...]]]) -> Iterator[list[Row]]:
        outputs = _outputs(model, [pixels for pixels, _ in batch], min_probability)
        for at, (_, size) in enumerate(batch):
            boxes, names, probabilities = (outputs[name][at] for name in OBJECTS)
            corners = np.round(boxes.astype(float) * np.tile(size, 2), 2).tolist()
            yield [
                {"label": names[k], "probability": float(probabilities[k])}
                | dict(zip(CORNERS, corners[k], strict=True))
                for k in np.flatnonzero(probabilities)
            ] or [{}]

    return results(model, images, with_size, answer, reading)


def indexed_rows(answers: Iterable[Result]) -> Iterator[Row]:
    """With their `path`, and an `index` that counts each frame of a video as an image."""
    index, position = -1, -1
    for result in answers:
        if result.frame is not None or result.position != position:
            index += max(result.position - position, 1)
        position = result.position
        yield from ({"index": index, "path": result.path} | row for row in result.value or ())


def _outputs(model: Classifier, images: list[np.ndarray], min_probability: float | None) -> Outputs:
    shapes = [pixels.shape for pixels in images]
    return with_objects(model, model.outputs(images), shapes, min_probability)
