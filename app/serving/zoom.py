"""What the page shows: one photo at many scales, each cut as the test protocols cut theirs."""

import base64
import io
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image
from starlette.requests import Request

from app.serving.admission import Admission
from app.serving.limits import RequestError
from app.serving.repository import Loaded
from pipelines.geometry import view_images
from pipelines.protocols import View
from pipelines.settings import Fit, Shape

SCALES = range(40, 201, 10)


async def sweep(request: Request, admission: Admission, loaded: Loaded) -> dict[str, Any]:
    """At each scale, the probabilities and the picture that the model saw."""
    predictor = loaded.predictor

    def at_every_scale(pixels: np.ndarray) -> np.ndarray:
        return _zoomer(predictor.input_shape, predictor.fit)(pixels[None]).numpy()

    async with admission.admit(request, copies=len(SCALES)) as payload:
        if len(payload.instances) != 1:
            raise RequestError("Send one image at a time.")
        [views] = await admission.convert(
            payload.instances, predictor.input_shape[-1], at_every_scale
        )
        outputs = await loaded.batcher.run(views)
    return {
        "scales": list(SCALES),
        "class_names": predictor.class_names,
        "probabilities": outputs["probabilities"].tolist(),
        "views": [_data_url(view) for view in views],
    }


@cache
def _zoomer(shape: Shape, fit: Fit) -> Any:
    def views(image: tf.Tensor) -> tf.Tensor:
        zoomed = [view_images(image, shape[:2], fit, View(zoom=scale / 100)) for scale in SCALES]
        return tf.concat(zoomed, axis=0)

    spec = tf.TensorSpec((1, None, None, shape[-1]), tf.uint8)
    return tf.function(views, autograph=False).get_concrete_function(spec)


def _data_url(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
