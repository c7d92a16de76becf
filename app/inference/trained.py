"""This product's own Keras models as functions of uint8 images, and as classifiers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from app.inference.classifier import Classifier, batch_size_for, use_full_precision
from app.layers.folding import convolve_channels_last, for_inference
from app.layers.looks.auxiliary import named_outputs
from app.layers.looks.first_look import first_look_of, input_shape_of
from app.models.loading import load_trained
from app.runs import Run
from pipelines.settings import Fit, Shape

Traceable = Callable[[tf.Tensor], Any]

_MOST_CONSTANTS = 2**24
"""TensorFlow copies a graph's constants many times over. More would take seconds, to save less."""


def frozen(
    model: keras.Model, batch_size: int, *, named: bool = True, constant: bool = True
) -> Traceable:
    """The model as a function of uint8 images, to be traced.

    With `constant` weights, TensorFlow can fold batch normalisation and lay out each filter
    once, at load time, which it cannot do with variables.
    """
    model = for_inference(model, batch_size)
    model = named_outputs(model) if named else model
    if first_look_of(model):  # Only the pixels that a window reads need to become floats.
        photos = keras.Input(model.input_shape[1:], dtype="uint8")
        model = keras.models.clone_model(model, photos, clone_function=lambda layer: layer)
    convolve_channels_last(model)
    trainable, others = (
        [variable.numpy() if constant else variable.value for variable in variables]
        for variables in (model.trainable_variables, model.non_trainable_variables)
    )

    def forward(images: tf.Tensor) -> Any:
        pixels = tf.cast(images, model.inputs[0].dtype)
        with _without_xla():
            return model.stateless_call(trainable, others, pixels, training=False)[0]

    return forward


@contextmanager
def _without_xla() -> Iterator[None]:
    """Trace inner `tf.function`s in line.

    Keras wraps some operations, such as a grouped convolution, in one that demands XLA. TensorFlow
    Serving has XLA off, and the converters cannot read such a call.
    """
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


def traced(model: keras.Model, *, named: bool = False) -> Callable[[np.ndarray], Any]:
    """The model with today's weights, traced once for every batch size."""
    use_full_precision()
    size, constant = batch_size_for(input_shape_of(model)), model.count_params() <= _MOST_CONSTANTS
    function = frozen(model, size, named=named, constant=constant)
    signature = [tf.TensorSpec(model.input_shape, tf.uint8)]
    forward = tf.function(function, input_signature=signature, autograph=False)
    forward = forward.get_concrete_function()  # now, since tracing is not safe among threads
    return lambda images: tf.nest.map_structure(lambda each: each.numpy(), forward(images))


def from_run(run: Run, model: keras.Model | None = None) -> Classifier:
    """The run's stored model, or another of the same inputs and classes."""
    manifest = run.manifest()
    model = model or load_trained(run.trained_model_path())
    facts = (manifest.class_names, manifest.input_shape, manifest.data.fit)
    return replace(from_model(run.name, model, *facts), run=run)


def from_model(
    name: str,
    model: keras.Model,
    class_names: tuple[str, ...],
    shape: Shape,
    fit: Fit,
    *,
    named: bool = True,
) -> Classifier:
    """If not `named`, the model must give its outputs by name itself."""
    facts = (class_names, shape, fit, model.count_params())
    reads_originals = first_look_of(model) is not None
    return Classifier(name, traced(model, named=named), *facts, reads_originals=reads_originals)
