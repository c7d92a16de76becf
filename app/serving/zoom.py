"""What the page shows: one photo at many scales, each cut as the test protocols cut theirs."""

import asyncio
import base64
import io
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image
from starlette.requests import Request

from app.serving.admission import SCAN_COST, Admission
from app.serving.limits import RequestError
from app.serving.objects import unpadded
from app.serving.repository import Loaded
from pipelines.views.enlarging import enlarged, shrunk
from pipelines.views.fitting import after_fit, canvas
from pipelines.views.geometry import fit_images, view_images
from pipelines.views.protocols import View
from scaleproof.images.flatten import as_image
from scaleproof.images.resizing import rescaled
from scaleproof.inference import labels
from scaleproof.inference.classifier import Classifier, Forward, Outputs, joined
from scaleproof.inference.objects import with_objects
from scaleproof.shapes import Fit, Shape

SCALES = range(40, 201, 10)
RESOLUTIONS = range(25, 151, 25)
"""For a model that scans. Together they have under six times the photo's pixels."""
_MOST_ENLARGED_PIXELS = 2**23
_SIDE_ON_PAGE, _SEARCHED_ON_PAGE, _WINDOW_ON_PAGE = 480, 1400, 320

Sweep = tuple[dict[str, Any], Outputs]
"""What the page shows, and the model's outputs, at each scale."""


async def sweep(request: Request, admission: Admission, loaded: Loaded) -> dict[str, Any]:
    """At each scale, the label, the probabilities, the picture that the model saw, and any box."""
    predictor, channels = loaded.predictor, loaded.predictor.input_shape[-1]

    def at_every_scale(pixels: np.ndarray) -> np.ndarray:
        return _zoomer(predictor.input_shape, predictor.fit)(pixels[None]).numpy()

    async with admission.admit(request, copies=len(SCALES)) as payload:
        if len(payload.instances) != 1:
            raise RequestError("Send one image at a time.")
        if predictor.reads_originals:
            # After the body, the only message that can come is the client's disconnection.
            gone = asyncio.ensure_future(request.receive())
            answer = partial(
                _at_resolutions if predictor.scans else _with_original_pixels,
                predictor,
                partial(_unless_cancelled, loaded.forward, gone.done),
            )
            cost = 4 * SCAN_COST if predictor.scans else 1
            try:
                [(shown, outputs)] = await admission.convert(
                    payload.instances, channels, answer, cost
                )
            finally:
                gone.cancel()
        else:
            [views] = await admission.convert(payload.instances, channels, at_every_scale)
            outputs = await loaded.batcher.run(views)
            shown = {"views": [_data_url(as_image(v), "png", compress_level=1) for v in views]}
    names, chosen = labels.choose(outputs, predictor.class_names)
    return {
        "scales": list(SCALES),
        "labels": [names[at] for at in chosen],
        "class_names": predictor.class_names,
        "probabilities": outputs["probabilities"].tolist(),
        **shown,
    } | ({"boxes": outputs["box"].tolist()} if "box" in outputs else {})


def _unless_cancelled(
    forward: Forward, is_cancelled: Callable[[], bool], images: np.ndarray
) -> Outputs:
    if is_cancelled():
        raise RequestError("The connection closed before the answer was ready.")
    return forward(images)


def _at_resolutions(model: Classifier, forward: Forward, pixels: np.ndarray) -> Sweep:
    """The whole photo, resampled. A large one is not enlarged, which would take many seconds."""
    photo = model.fitted(pixels)
    largest = max(100 * math.sqrt(_MOST_ENLARGED_PIXELS / photo[..., 0].size), 100)
    scales = [scale for scale in RESOLUTIONS if scale <= largest]
    is_searched = model.detection and not model.detection.is_close_up(
        max(photo.shape[:2]), min(photo.shape[:2])
    )
    side = _SEARCHED_ON_PAGE if is_searched else _SIDE_ON_PAGE
    parts, views, windows, sizes = [], [], [], []
    for scale in scales:
        sent = rescaled(photo, scale / 100)
        parts.append(forward(sent[None]))
        views.append(_jpeg(shrunk(sent, (side, side))))
        if not is_searched:
            windows.append(_jpeg(enlarged(sent, parts[-1]["box"][0], _WINDOW_ON_PAGE)))
        sizes.append(sent.shape[:2])
    outputs = with_objects(model, joined(parts), sizes)
    found = unpadded(outputs) if is_searched else {"windows": windows}
    return {"scales": scales, "views": views, "sizes": sizes, **found}, outputs


def _with_original_pixels(model: Classifier, forward: Forward, pixels: np.ndarray) -> Sweep:
    """One view at a time, since each is large. At 100% it is the photo, as `:predict` gets it."""
    photo, shape, fit = model.fitted(pixels)[None], model.input_shape, model.fit
    size = canvas(photo.shape[1:3], shape, fit)
    factor = max(min(*np.divide(size, shape[:2]), _SIDE_ON_PAGE / max(shape[:2])), 1)
    on_page = round(shape[0] * factor), round(shape[1] * factor)
    urls, parts = [], []
    for scale in SCALES:
        view = View(zoom=scale / 100)
        sent = photo if scale == 100 else view_images(photo, size, fit, view).numpy()
        outputs = forward(sent)
        if "box" in outputs:
            outputs["box"] = after_fit(outputs["box"], sent.shape[1:3], shape, fit)
        parts.append(outputs)
        urls.append(_jpeg(as_image(fit_images(sent, on_page, fit).numpy()[0])))
    return {"views": urls}, joined(parts)


@cache
def _zoomer(shape: Shape, fit: Fit) -> Any:
    def views(image: tf.Tensor) -> tf.Tensor:
        zoomed = [view_images(image, shape[:2], fit, View(zoom=scale / 100)) for scale in SCALES]
        return tf.concat(zoomed, axis=0)

    spec = tf.TensorSpec((1, None, None, shape[-1]), tf.uint8)
    return tf.function(views, autograph=False).get_concrete_function(spec)


def _jpeg(image: Image.Image) -> str:
    return _data_url(image, "jpeg", quality=90)


def _data_url(image: Image.Image, kind: str, **options: int) -> str:
    image.save(file := io.BytesIO(), kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
