"""What the page shows: one photo at many scales, each cut as the test protocols cut theirs."""

import base64
import io
import math
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from app.serving.loaded import Loaded
from app.serving.objects import unpadded
from app.serving.photos import Photo
from app.serving.scheduler import Scheduler, Step
from pipelines.views.enlarging import enlarged, shrunk
from pipelines.views.fitting import after_fit, canvas
from scaleproof.images.flatten import as_image
from scaleproof.images.geometry import view_images
from scaleproof.images.resizing import rescaled
from scaleproof.inference import labels
from scaleproof.inference.classifier import Classifier, Outputs, joined
from scaleproof.inference.objects import with_objects

SCALES = range(40, 201, 10)
RESOLUTIONS = range(25, 151, 25)
"""For a model that scans. Together they have under six times the photo's pixels."""
_MOST_ENLARGED_PIXELS = 2**23
_SIDE_ON_PAGE, _SEARCHED_ON_PAGE, _WINDOW_ON_PAGE = 480, 1400, 320

Shown = tuple[dict[str, Any], Outputs]
"""At one scale: an item for each of the page's lists, and the model's outputs."""


async def sweep(scheduler: Scheduler, loaded: Loaded, photo: Photo) -> dict[str, Any]:
    """At each scale, the label, the probabilities, the picture that the model saw, and any box."""
    model = loaded.predictor

    def decoded() -> np.ndarray:
        return model.fitted(photo.decoded()) if model.reads_originals else photo.decoded()

    [pixels] = await scheduler.run(loaded, [Step(photo.pixel_count, decoded)])
    steps = _at_resolutions(model, pixels) if model.scans else _at_scales(model, pixels)
    shown, parts = zip(*await scheduler.run(loaded, list(steps.values())), strict=True)
    outputs = joined(parts)
    names, chosen = labels.choose(outputs, model.class_names)
    return {
        "scales": list(steps),
        "labels": [names[at] for at in chosen],
        "class_names": model.class_names,
        "probabilities": outputs["probabilities"].tolist(),
        **{key: [each[key] for each in shown] for key in shown[0]},
    } | ({"boxes": outputs["box"].tolist()} if "box" in outputs else {})


def _at_resolutions(model: Classifier, photo: np.ndarray) -> dict[int, Step]:
    """The whole photo, resampled. A large one is not enlarged, which would take many seconds."""
    area = photo[..., 0].size
    largest = max(100 * math.sqrt(_MOST_ENLARGED_PIXELS / area), 100)
    is_searched = model.detection and not model.detection.is_close_up(
        max(photo.shape[:2]), min(photo.shape[:2])
    )
    side = _SEARCHED_ON_PAGE if is_searched else _SIDE_ON_PAGE

    def finish(sent: np.ndarray, outputs: Outputs) -> Shown:
        outputs = with_objects(model, outputs, [sent.shape])
        shown = {"views": _jpeg(shrunk(sent, (side, side))), "sizes": sent.shape[:2]}
        if is_searched:
            return shown | {name: found for name, [found] in unpadded(outputs).items()}, outputs
        window = enlarged(sent, outputs["box"][0], _WINDOW_ON_PAGE)
        return shown | {"windows": _jpeg(window)}, outputs

    return {
        scale: Step(area * scale**2 // 100**2, partial(rescaled, photo, scale / 100), finish)
        for scale in RESOLUTIONS
        if scale <= largest
    }


def _at_scales(model: Classifier, photo: np.ndarray) -> dict[int, Step]:
    """A model that reads original pixels gets larger views, and at 100% the photo itself."""
    shape, fit = model.input_shape, model.fit
    size = canvas(photo.shape[:2], shape, fit) if model.reads_originals else shape[:2]
    factor = max(min(*np.divide(size, shape[:2]), _SIDE_ON_PAGE / max(shape[:2])), 1)
    on_page = round(shape[0] * factor), round(shape[1] * factor)

    def view(scale: int) -> np.ndarray:
        if model.reads_originals and scale == 100:
            return photo
        return view_images(photo[None], size, fit, zoom=scale / 100)[0]

    def finish(sent: np.ndarray, outputs: Outputs) -> Shown:
        if not model.reads_originals:
            return {"views": _data_url(as_image(sent), "png", compress_level=1)}, outputs
        if "box" in outputs:
            outputs["box"] = after_fit(outputs["box"], sent.shape[:2], shape, fit)
        return {"views": _jpeg(as_image(view_images(sent[None], on_page, fit)[0]))}, outputs

    return {scale: Step(photo[..., 0].size, partial(view, scale), finish) for scale in SCALES}


def _jpeg(image: Image.Image) -> str:
    return _data_url(image, "jpeg", quality=90)


def _data_url(image: Image.Image, kind: str, **options: int) -> str:
    image.save(file := io.BytesIO(), kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
