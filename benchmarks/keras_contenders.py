"""The product, and the stock Keras networks, ready to be timed."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from app.exporting.graph import write_saved_model
from app.layers import StackedFiltersConv, convolution_forms, filter_transform
from app.layers.base_conv import BaseConv
from app.layers.earlier_formats import with_parts
from app.layers.head import Head
from app.models import ImageClassifier, Task, build_model
from app.models.lenet5 import standardize
from app.recipes import Schedule
from app.recipes.lookup import preset
from app.recipes.networks import Pretrained, Sfcnn, Sicnn
from app.recipes.presets import DEFAULT_BACKBONE
from app.training import TrainingStep
from app.training.devices import Execution, find_hardware
from benchmarks import stock_networks
from benchmarks.cases import CLASSES, PIXEL_MEAN, PIXEL_STD, Case, Contender, Weights
from scaleproof.inference.session import ModelSession

RESNET18 = Pretrained(backbone="hf://timm/resnet18.a1_in1k", fine_tune=0.25)
DEFAULT = replace(preset("robust", DEFAULT_BACKBONE).network, skip_second_look=False)
# For each pixel: the forward pass, then the last stage's gradients for its weights and its maps.
_RESNET18_MULTIPLICATIONS = 36_144 + 8_192 + 6_912


def describe(case: Case) -> tuple[Weights, dict[int, np.ndarray], float, list[str]]:
    """Seeded weights, the filter transforms, operations for one image, and the forms in use."""
    keras.utils.set_random_seed(0)
    model = _product_model(case)
    random = np.random.default_rng(0)
    weights = {_name(weight): weight.numpy() for weight in model.weights}
    for weight in model.trainable_weights:
        if not weights[_name(weight)].any():  # zeros would hide a rival's mistake
            spread = 0.1 if weight.ndim == 1 else 0.01
            weights[_name(weight)] = random.normal(0, spread, weight.shape).astype("float32")
    transforms = {size: filter_transform(5, size) for size in (3, 5, 7)}
    forms = convolution_forms(model, case.batch_size, training=case.work == "train")
    return weights, transforms, 2.0 * _multiplications(model, case), forms


def _name(weight: keras.Variable) -> str:
    return weight.path.removeprefix("head/")


def _multiplications(model: ImageClassifier, case: Case) -> float:
    """For one image, by the definition."""
    if case.network == "resnet18":
        return _RESNET18_MULTIPLICATIONS * case.size**2
    if case.network == "robust":  # two looks of 12 blocks, 384 wide
        tokens = (case.size // 14) ** 2 + 1
        return 2 * 12 * tokens * 384 * (12 * 384 + 2 * tokens)
    products = [
        sum(geometry.products for geometry in layer.geometries)
        if isinstance(layer, BaseConv)
        else np.prod(layer.kernel.shape)
        for layer in (*model.reader.layers, model.head.classifier)
        if layer.weights
    ]
    # Training adds each layer's two gradients; the first layer needs none for its input.
    return float(3 * sum(products) - products[0] if case.work == "train" else sum(products))


def product(case: Case, weights: Weights) -> Contender:
    model = _product_model(case)
    model.set_weights(list(weights.values()))
    if case.work == "train":
        return _training(case, model)
    with tempfile.TemporaryDirectory() as folder:
        write_saved_model(model, Path(folder))
        session = ModelSession(Path(folder))
    images, _ = case.batch()
    return Contender(session.run(images)["probabilities"], lambda: session.run(images))


def stock(case: Case, weights: Weights) -> Contender:
    keras.config.set_dtype_policy(Execution(case.precision, xla=False).policy)
    model = stock_networks.build(case)
    model.set_weights(list(weights.values()))
    if case.work == "train":
        return _training(case, with_parts(model))
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder, verbose=False)
        loaded = tf.saved_model.load(folder)
    pixels = tf.constant(case.batch()[0], tf.float32)
    return Contender(loaded.serve(pixels).numpy(), lambda: loaded.serve(pixels).numpy())


def matrix_product_rate(precision: str, size: int = 2048) -> float:
    """The most operations a second that a large product reaches here."""
    matrix = tf.cast(tf.random.normal((size, size)), precision)
    seconds = []
    for _ in range(8):
        started = time.perf_counter()
        tf.matmul(matrix, matrix)
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)


def hardware() -> tuple[str, bool]:
    """The device's name, and whether it computes in bfloat16."""
    found = find_hardware()
    return found.name, "bfloat16" in found.fast_precisions


def _product_model(case: Case) -> ImageClassifier:
    keras.config.set_dtype_policy(Execution(case.precision, xla=False).policy)
    task = Task((case.size, case.size, 3), CLASSES, PIXEL_MEAN, PIXEL_STD, mirror=True)
    if case.network != "pyramid":
        networks = {"sfcnn": Sfcnn(), "sicnn": Sicnn(), "resnet18": RESNET18, "robust": DEFAULT}
        return build_model(networks[case.network], task)
    pixels = keras.Input(task.input_shape)
    maps = StackedFiltersConv()(standardize(pixels, Sfcnn(), task))
    reader = keras.Model(pixels, keras.layers.GlobalAveragePooling2D()(maps))
    return ImageClassifier(reader, Head(keras.layers.Dense(CLASSES, name="logits"), name="head"))


def _training(case: Case, model: ImageClassifier) -> Contender:
    images, labels = (tf.constant(array) for array in case.batch())
    probabilities = tf.function(model)(tf.cast(images, tf.float32), training=True).numpy()
    step = TrainingStep(model, Schedule(batch_size=case.batch_size))
    # `train` runs its steps in a compiled loop. Small ones must, or Python's call would be timed.
    steps = max(128 // case.batch_size, 1) if case.size == 32 else 1
    batches = iter(tf.data.Dataset.from_tensors({"image": images, "label": labels}).repeat())
    arguments = batches, tf.fill([steps], 1e-4), tf.zeros(2, tf.float64)
    take_steps = step.many.get_concrete_function(*arguments)
    return Contender(probabilities, lambda: take_steps(*arguments).numpy(), steps)
