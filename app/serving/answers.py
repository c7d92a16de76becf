"""From a `:predict` request to the model's answers."""

from itertools import islice
from typing import Any

import numpy as np

from app.serving import objects, protocol
from app.serving.admission import Admission
from app.serving.limits import RequestError
from app.serving.loaded import Loaded
from app.serving.payloads import Payload
from app.serving.photos import Photo
from app.serving.scheduler import Scheduler, Step
from scaleproof.boxes import listed_boxes
from scaleproof.inference.classifier import Classifier, Outputs, joined
from scaleproof.inference.objects import with_objects


async def columns(
    admission: Admission, scheduler: Scheduler, loaded: Loaded, payload: Payload
) -> dict[str, list[Any]]:
    """Each output as a list with an item for each image."""
    model = loaded.predictor
    protocol.check_signature(payload.signature_name)
    if payload.min_probability is not None and not model.detection:
        raise RequestError(
            "'min_probability' needs a model that finds objects, and this one gives one "
            "label an image. Leave it out, or train on boxes."
        )
    if payload.embedding:
        protocol.check_embedding(loaded, has_boxes=payload.boxes is not None)
    photos = await admission.photos(payload, model.input_shape[-1])
    if payload.boxes is None:
        steps = [_whole(model, photo, payload.min_probability) for photo in photos]
        return protocol.columns_of(joined(await scheduler.run(loaded, steps)), payload.embedding)
    given, answers = iter(listed_boxes(payload.boxes)), []
    for photo, own in zip(photos, payload.boxes, strict=True):
        async with admission.holding(photo):
            boxes = list(islice(given, len(own)))
            answers.append(await objects.given_objects(scheduler, loaded, photo, boxes))
    return objects.as_columns(answers)


def _whole(model: Classifier, photo: Photo, min_probability: float | None) -> Step:
    def finish(image: np.ndarray, outputs: Outputs) -> Outputs:
        return with_objects(model, outputs, [image.shape], min_probability)

    return Step(photo.pixel_count, lambda: model.fitted(photo.decoded()), finish)
