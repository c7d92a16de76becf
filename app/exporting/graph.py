"""The graph of an export: fit the images, classify them, name the class."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from app.inference.trained import Traceable, frozen, shared_blocks
from app.layers.folding import multiplications
from app.layers.fusing import fused
from app.models import ImageClassifier
from pipelines.views.geometry import fit_images
from scaleproof.detection import Detection
from scaleproof.inference import labels
from scaleproof.inference.objects import thresholded
from scaleproof.inference.session import LARGE_BATCH
from scaleproof.shapes import Fit

_FEW, _MANY = 7, 64
# Below this many multiplications, a batch spends most of its time starting operations.
_SMALL_JOB = 150_000_000


def _for_any_batch(model: ImageClassifier) -> Traceable:
    """Our convolutions have one fastest form for a few images and another for many: keep both."""
    if not (work := multiplications(model)):
        return frozen(model, _MANY, calls=shared_blocks(model))
    still_few = min(max(_SMALL_JOB // work, _FEW), LARGE_BATCH - 1)
    if fused(model, _FEW + 1) is not model:  # which is faster from there on
        still_few = _FEW
    few, many = frozen(model, 1), _out_of_line(frozen(model, _MANY))
    return lambda images: tf.cond(
        tf.shape(images)[0] <= still_few, lambda: few(images), lambda: many(images)
    )


def _out_of_line(branch: Callable[[tf.Tensor], Any]) -> Callable[[tf.Tensor], Any]:
    """TensorFlow visits every operation of a branch that it does not take. This leaves it one."""
    return tf.function(branch, autograph=False, experimental_attributes={"_noinline": True})


def with_label(
    outputs: dict[str, tf.Tensor], class_names: Sequence[str], detection: Detection | None = None
) -> dict[str, tf.Tensor]:
    """Add the `label` and, for a model that finds them, the objects."""
    names, chosen = labels.choose(outputs, class_names, tf)
    if detection:
        padded = tf.constant([*class_names, ""])
        outputs = outputs | thresholded(outputs, padded, detection.threshold, tf)
    return outputs | {"label": tf.gather(tf.constant(list(names)), chosen)}


def even_if_empty(classify: Traceable, images: tf.Tensor) -> dict[str, tf.Tensor]:
    """Fused convolutions and the scan fail on an empty batch, so that gets a blank image."""
    count = tf.shape(images)[0]
    padded = tf.pad(images, tf.maximum(1 - count, 0) * tf.constant([*[[0, 1]] * 3, [0, 0]]))
    padded.set_shape(images.shape)
    return {
        name: each[:count] if each.shape.rank else each for name, each in classify(padded).items()
    }


def write_saved_model(
    model: ImageClassifier,
    folder: Path,
    class_names: Sequence[str] | None = None,
    fit: Fit = "crop",
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write a SavedModel whose `serving_default` takes uint8 images of any height and width."""
    height, width, channels = model.look_shape
    names = class_names or [str(label) for label in range(model.classes)]
    classify = _for_any_batch(model)
    fit_to_input = _out_of_line(lambda images: fit_images(images, (height, width), fit))

    def fitted(images: tf.Tensor) -> tf.Tensor:
        # Fitting would leave such images as they are, but only after dozens of small operations.
        fits = tf.reduce_all(tf.shape(images)[1:3] == (height, width))
        result = tf.cond(fits, lambda: images, lambda: fit_to_input(images))
        return tf.ensure_shape(result, model.input_shape)

    @tf.function(
        input_signature=[tf.TensorSpec((None, None, None, channels), tf.uint8, name="images")],
        autograph=False,
    )
    def serve(images: tf.Tensor) -> dict[str, tf.Tensor]:
        forward = classify if model.reads_originals else lambda each: classify(fitted(each))
        return with_label(even_if_empty(forward, images), names, model.detection)

    module = tf.Module()
    module.serve = serve
    signature = serve.get_concrete_function()
    module.kernels = list(signature.variables)
    if metadata:  # It is no signature, so servers do not offer it.
        module.scaleproof_metadata = tf.function(
            lambda: tf.nest.map_structure(tf.constant, metadata), (), autograph=False
        )
    tf.saved_model.save(
        module,
        str(folder),
        signatures={"serving_default": signature},
        options=tf.saved_model.SaveOptions(experimental_custom_gradients=False),
    )
