"""This product's own Keras models as classifiers."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from app.inference.classifier import Classifier, batch_size_for, use_full_precision
from app.layers import for_inference
from app.layers.auxiliary import named_outputs
from app.models.loading import load_trained
from app.runs import Run


def traced(model: keras.Model, *, named: bool = False) -> Callable[[np.ndarray], Any]:
    """The model as a function of uint8 images, traced once for every batch size."""
    use_full_precision()
    folded = for_inference(model, batch_size_for(model.input_shape[1:]))
    folded = named_outputs(folded) if named else folded

    @tf.function(input_signature=[tf.TensorSpec(model.input_shape, tf.uint8)], autograph=False)
    def forward(images: tf.Tensor) -> Any:
        return folded(tf.cast(images, tf.float32), training=False)

    return lambda images: tf.nest.map_structure(lambda each: each.numpy(), forward(images))


def from_run(run: Run, model: keras.Model | None = None) -> Classifier:
    """The run's stored model, or another of the same inputs and classes."""
    manifest = run.manifest()
    model = model or load_trained(run.trained_model_path())
    facts = (manifest.class_names, manifest.input_shape, manifest.data.fit, model.count_params())
    return Classifier(run.name, traced(model, named=True), *facts, run)
