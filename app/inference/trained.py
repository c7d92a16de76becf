"""This product's own Keras models as functions of uint8 images, and as classifiers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf

from app.layers.backbones.transformer import TransformerBlock, blocks_of
from app.layers.folding import convolve_channels_last, for_inference
from app.layers.image_classifier import ImageClassifier
from app.models.loading import load_trained
from app.runs import Run
from scaleproof.inference.classifier import Classifier, batch_size_for
from scaleproof.shapes import Fit
from scaleproof.tensorflow_setup import use_full_precision

Traceable = Callable[[tf.Tensor], Any]
Method = Callable[[Any, tf.Tensor], Any]
"""What to compute, from a model and its images."""

Calls = Mapping[keras.Layer, Callable[[tf.Tensor], tf.Tensor]]
"""What these layers compute in place of their own `call`."""

_MOST_CONSTANTS = 2**24
"""TensorFlow copies a graph's constants many times over. Larger models keep their variables."""


def frozen(
    model: keras.Model,
    batch_size: int,
    method: Method | None = None,
    *,
    constant: bool = True,
    calls: Calls | None = None,
) -> Traceable:
    """A function of uint8 images, to be traced. By default it gives an export's outputs.

    With `constant` weights, TensorFlow can fold batch normalisation and lay out each filter
    once, at load time, which it cannot do with variables.
    """
    model = for_inference(model, batch_size)
    convolve_channels_last(model)

    def forward(images: tf.Tensor) -> Any:
        weights = constant_weights(model, calls or ()) if constant else nullcontext()
        with _without_xla(), weights, ExitStack() as stack:
            for layer, call in (calls or {}).items():
                stack.enter_context(patch.dict(vars(layer), call=call))
            if isinstance(model, ImageClassifier):
                return (method or type(model).answers)(model, images)
            return model(tf.cast(images, "float32"), training=False)

    return forward


def shared_blocks(model: keras.Model) -> Calls:
    """A transformer's blocks as calls of one function, with copies of today's weights.

    Tracing one block takes a twelfth of the time. The kernels are variables, since as constants
    they run no faster in float32, and take seconds and gigabytes to load.
    """
    graphs: dict[Any, Any] = {}

    def call(block: TransformerBlock, weights: dict[str, Any], tokens: tf.Tensor) -> tf.Tensor:
        key = (block.heads, block.hidden, block.epsilon, tuple(tokens.shape))
        inputs = tokens, {name: tf.convert_to_tensor(each) for name, each in weights.items()}
        if key not in graphs:
            graphs[key] = tf.function(block.call_with, autograph=False).get_concrete_function(
                *inputs
            )
        return graphs[key](*inputs)

    def copied(weight: tf.Tensor) -> Any:
        values = weight.numpy()
        return tf.Variable(values, trainable=False) if values.ndim == 2 else values

    return {
        block: partial(call, block, tf.nest.map_structure(copied, block.folded()))
        for block in blocks_of(model)
    }


def constant_weights(
    layer: keras.Layer, without: Iterable[keras.Layer] = ()
) -> keras.StatelessScope:
    """A graph that is traced in this scope holds today's weights as constants."""
    unused = {id(each) for other in without for each in other.variables}
    with tf.init_scope():
        values = [(each, each.numpy()) for each in layer.variables if id(each) not in unused]
    return keras.StatelessScope(values)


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


def traced(model: keras.Model, method: Method | None = None) -> Callable[[np.ndarray], Any]:
    """`frozen` with today's weights, traced once for every batch size."""
    use_full_precision()
    shape = model.look_shape if isinstance(model, ImageClassifier) else model.input_shape[1:]
    calls = shared_blocks(model)
    constant = model.count_params() - sum(map(keras.Layer.count_params, calls)) <= _MOST_CONSTANTS
    function = frozen(model, batch_size_for(shape), method, constant=constant, calls=calls)
    signature = [tf.TensorSpec(model.input_shape, tf.uint8)]
    forward = tf.function(function, input_signature=signature, autograph=False)
    forward = forward.get_concrete_function()  # now, since tracing is not safe among threads
    forward.calls = calls  # a concrete function does not keep its variables alive
    return lambda images: tf.nest.map_structure(lambda each: each.numpy(), forward(images))


def from_run(
    run: Run, model: ImageClassifier | None = None, method: Method | None = None
) -> Classifier:
    """The run's stored model, or another of the same inputs and classes."""
    manifest, model = run.manifest(), model or load_trained(run.trained_model_path())
    classifier = from_model(run.name, model, manifest.class_names, manifest.data.fit, method)
    return replace(classifier, run=run)


def from_model(
    name: str,
    model: ImageClassifier,
    class_names: tuple[str, ...],
    fit: Fit,
    method: Method | None = None,
) -> Classifier:
    facts = (class_names, model.look_shape, fit, model.count_params())
    forward = traced(model, method)
    return Classifier(
        *(name, forward, *facts),
        reads_originals=model.reads_originals,
        scans=model.scans,
        detection=model.detection,
    )
