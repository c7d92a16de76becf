"""Objects in the server's answers: those that a model finds, and boxes that a request gives."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from app.serving.limits import RequestError
from app.serving.loaded import Loaded
from app.serving.photos import Photo
from app.serving.scheduler import Scheduler, Step
from scaleproof.boxes import GivenBox, MisplacedBoxError
from scaleproof.inference import labels
from scaleproof.inference.classifier import Outputs, joined
from scaleproof.inference.given_boxes import box_crops, box_outputs
from scaleproof.inference.objects import OBJECTS

Answer = dict[str, Any]
"""One image's outputs. Those named `object_...` are lists, with an item for each object."""

PADDING = {
    "object_boxes": [0.0] * 4,
    "object_labels": "",
    "object_probabilities": 0.0,
    "object_is_known": False,
}


def unpadded(outputs: Outputs) -> dict[str, list[list[Any]]]:
    """Each of the `OBJECTS`, with only its objects for each image. None, for other models."""
    if "object_probabilities" not in outputs:
        return {}
    is_object = outputs["object_probabilities"] > 0
    return {
        name: [own[kept].tolist() for own, kept in zip(outputs[name], is_object, strict=True)]
        for name in OBJECTS
    }


def padded(name: str, column: list[list[Any]]) -> list[list[Any]]:
    """A tensor again, as wide as the image with the most objects."""
    most = max(map(len, column))
    return [own + [PADDING[name]] * (most - len(own)) for own in column]


async def given_objects(
    scheduler: Scheduler, loaded: Loaded, photo: Photo, boxes: Sequence[GivenBox]
) -> Answer:
    """One photo's given boxes, in their order and in shares, with a class for each."""
    model = loaded.predictor

    def cut() -> tuple[np.ndarray, list[np.ndarray]]:
        pixels = photo.decoded()
        try:
            corners = np.reshape([box.in_pixels(pixels.shape) for box in boxes], (-1, 4))
        except MisplacedBoxError as error:
            raise RequestError(f"{error}.") from None
        return corners / np.tile(pixels.shape[1::-1], 2), box_crops(pixels, corners)

    [(shares, crops)] = await scheduler.run(loaded, [Step(photo.pixel_count, cut)])
    if not boxes:
        return {}
    steps = [
        Step(crop[..., 0].size, partial(model.close_up, crop), lambda _, own: box_outputs(own))
        for crop in crops
    ]
    outputs = joined(await scheduler.run(loaded, steps))
    known = {"object_is_known": outputs.pop("is_known").tolist()} if "is_known" in outputs else {}
    names, probabilities = labels.ranked(outputs, model.class_names)
    return {
        "object_boxes": shares.tolist(),
        "object_labels": names[:, 0].tolist(),
        "object_probabilities": probabilities[:, 0].tolist(),
    } | known


def as_columns(answers: Sequence[Answer]) -> dict[str, list[list[Any]]]:
    """From `given_objects` for each image."""
    names = dict.fromkeys([*OBJECTS, *(name for answer in answers for name in answer)])
    return {name: [answer.get(name, []) for answer in answers] for name in names}
