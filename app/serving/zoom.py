"""What the page shows: one photo at many scales, each cut as the test protocols cut theirs."""

import asyncio
import base64
import io
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image
from starlette.requests import Request

from app.inference import labels
from app.inference.classifier import Outputs, joined
from app.serving.admission import Admission
from app.serving.limits import RequestError
from app.serving.repository import Loaded
from pipelines.settings import Fit, Shape
from pipelines.views.fitting import after_fit, canvas
from pipelines.views.geometry import fit_images, view_images
from pipelines.views.protocols import View

SCALES = range(40, 201, 10)
_SIDE_ON_PAGE = 480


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
            answer = partial(_with_original_pixels, loaded, gone.done)
            try:
                [(urls, outputs)] = await admission.convert(payload.instances, channels, answer)
            finally:
                gone.cancel()
        else:
            [views] = await admission.convert(payload.instances, channels, at_every_scale)
            outputs = await loaded.batcher.run(views)
            urls = [_data_url(view, "png", compress_level=1) for view in views]
    names, chosen = labels.choose(outputs, predictor.class_names)
    return {
        "scales": list(SCALES),
        "labels": [names[at] for at in chosen],
        "class_names": predictor.class_names,
        "probabilities": outputs["probabilities"].tolist(),
        "views": urls,
    } | ({"boxes": outputs["box"].tolist()} if "box" in outputs else {})


def _with_original_pixels(
    loaded: Loaded, is_cancelled: Callable[[], bool], pixels: np.ndarray
) -> tuple[list[str], Outputs]:
    """One view at a time, since each is large. At 100% it is the photo, as `:predict` gets it."""
    photo = loaded.predictor.fitted(pixels)[None]
    shape, fit = loaded.predictor.input_shape, loaded.predictor.fit
    size = canvas(photo.shape[1:3], shape, fit)
    factor = max(min(*np.divide(size, shape[:2]), _SIDE_ON_PAGE / max(shape[:2])), 1)
    on_page = round(shape[0] * factor), round(shape[1] * factor)
    urls, parts = [], []
    for scale in SCALES:
        if is_cancelled():
            raise RequestError("The connection closed before the answer was ready.")
        view = View(zoom=scale / 100)
        sent = photo if scale == 100 else view_images(photo, size, fit, view).numpy()
        outputs = loaded.forward(sent)
        if "box" in outputs:
            outputs["box"] = after_fit(outputs["box"], sent.shape[1:3], shape, fit)
        parts.append(outputs)
        urls.append(_data_url(fit_images(sent, on_page, fit).numpy()[0], "jpeg", quality=90))
    return urls, joined(parts)


@cache
def _zoomer(shape: Shape, fit: Fit) -> Any:
    def views(image: tf.Tensor) -> tf.Tensor:
        zoomed = [view_images(image, shape[:2], fit, View(zoom=scale / 100)) for scale in SCALES]
        return tf.concat(zoomed, axis=0)

    spec = tf.TensorSpec((1, None, None, shape[-1]), tf.uint8)
    return tf.function(views, autograph=False).get_concrete_function(spec)


def _data_url(pixels: np.ndarray, kind: str, **options: int) -> str:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.save(file := io.BytesIO(), kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
