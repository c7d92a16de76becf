"""Presets give their publishers' features, train, save and export."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from huggingface_hub import constants
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from app.exporting.converters import CONVERTERS
from app.exporting.graph import write_saved_model
from app.models import Task, build_model
from app.models.backbones import load_backbone
from app.models.loading import load_keras, load_trained
from app.recipes import hub
from app.recipes.networks import Pretrained
from scaleproof.errors import UserError
from scaleproof.inference.exports import ModelCard
from tests.app.models.publishers.checkpoints import answers, checkpoint, pixels
from tests.parts import stacked_classifier

TRANSFORMERS = ("vit", "deit", "dinov2", "dinov2_with_registers")
MOBILE = ("mobilenetv2_035", "mobilenetv3_large_075", "tf_mobilenetv3_small_075")
EFFICIENT = ("efficientnet_b0", "tf_efficientnet_lite0")


def loaded(source, size=(20, 20), **settings):
    return load_backbone(Pretrained(backbone=str(source), **settings), size)


def scaled(backbone, size):
    return np.float32(pixels(*size) * np.array(backbone.scale) + backbone.offset)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("name", "size"),
    [(name, size) for name in TRANSFORMERS for size in ((20, 20), (12, 28))]
    + [(name, (30, 37)) for name in (*MOBILE, *EFFICIENT)],
)
def test_features_are_the_publishers(name, size, tmp_path):
    backbone = loaded(checkpoint(name, tmp_path), size)
    assert_close(backbone.model(scaled(backbone, size)), answers(name, size))


def test_constant_weights_change_no_feature(tmp_path):
    """TensorFlow then fuses the normalisations, and ignores their epsilon."""
    backbone = loaded(checkpoint("dinov2", tmp_path))
    model, values = backbone.model, backbone.model.get_weights()
    forward = tf.function(lambda x: model.stateless_call(values, [], x)[0], autograph=False)
    assert_close(forward(scaled(backbone, (20, 20))), answers("dinov2", (20, 20)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("timm/resnet18.a1_in1k", 32),
        ("timm/mobilenetv3_large_100.ra_in1k", 32),
        ("timm/efficientnet_b0.ra_in1k", 32),
        ("facebook/dinov2-small", 28),
    ],
)
def test_real_models_give_their_publishers_features(name, side):
    try:
        hub.fetch(f"hf://{name}")
    except UserError:
        if not constants.HF_HUB_OFFLINE:
            raise
        pytest.skip("HF_HUB_OFFLINE is set, and the model is not cached")
    backbone, size = loaded(f"hf://{name}", (side, side)), (side, side)
    assert_close(backbone.model(scaled(backbone, size)), answers(name, size))


def test_a_transformer_takes_the_size_asked_in_whole_patches(tmp_path):
    backbone = loaded(checkpoint("dinov2_with_registers", tmp_path), (9, 28))
    assert backbone.model.input_shape == (None, 12, 28, 3)
    assert (backbone.grid, backbone.model.output_shape) == ((3, 7), (None, 1 + 4 + 21, 16))


def test_an_unknown_scaling_must_be_given(tmp_path):
    (checkpoint("vit", tmp_path) / "preprocessor_config.json").unlink()
    with pytest.raises(UserError, match="--pixel-range"):
        loaded(tmp_path)
    assert loaded(tmp_path, pixel_range=(-1, 1)).offset == [-1, -1, -1]


@pytest.mark.parametrize(
    ("stated", "scale", "offset"),
    [
        ({"do_normalize": False, "image_mean": [9], "image_std": [9]}, 1 / 255, 0),
        ({"do_rescale": False, "image_mean": 100, "image_std": 50}, 0.02, -2),
        ({"rescale_factor": 0.01, "image_mean": [1], "image_std": [2]}, 0.005, -0.5),
    ],
)
def test_a_processors_switches_are_obeyed(stated, scale, offset, tmp_path):
    (checkpoint("vit", tmp_path) / "preprocessor_config.json").write_text(json.dumps(stated))
    backbone = loaded(tmp_path)
    assert (backbone.scale, backbone.offset) == ([scale], [offset])


def test_damaged_weights_are_named(tmp_path):
    weights = checkpoint("vit", tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"model\.safetensors is missing, damaged"):
        loaded(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [("vit", {"layer_norm_epsilon": 1e-12}), ("dinov2", {"position_embedding_shape": (20, 20)})],
)
def test_kerashubs_transformers_run_at_the_size_asked(name, options, tmp_path):
    import keras_hub

    theirs = checkpoint(name, tmp_path / "theirs")
    keras_hub.models.Backbone.from_preset(str(theirs), **options).save_to_preset(tmp_path / "hub")
    ours = loaded(theirs, (12, 12))
    images = scaled(ours, (12, 12))
    loaded(tmp_path / "hub", (11, 11), pixel_range=(0, 1)).model.save(tmp_path / "model.keras")
    assert_close(load_keras(tmp_path / "model.keras", advice="")(images), ours.model(images))


def test_a_transformer_trains_its_last_layers_and_is_saved(tmp_path):
    network = Pretrained(backbone=str(checkpoint("dinov2", tmp_path)), fine_tune=0.4)
    model, images = build_model(network, Task((12, 12, 3), 2)), np.float32(pixels(12, 12))
    backbone = model.reader.get_layer("backbone")
    before = backbone.get_weights()
    model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy", run_eagerly=True)
    for _ in range(2):
        model.train_on_batch(images, np.arange(2))
    pairs = zip(backbone.weights, before, strict=True)
    changed = [not np.array_equal(now, then) for now, then in pairs if then.ndim == 2]
    assert changed == [False] * 6 + [True] * 4
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(load_trained(tmp_path / "model.keras")(images), model(images))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dinov2", "tf_mobilenetv3_small_075"])
def test_exports_agree_and_need_no_xla(name, tmp_path):
    backbone = loaded(checkpoint(name, tmp_path / "theirs"), (32, 32))
    layers = [keras.layers.Rescaling(backbone.scale, backbone.offset), backbone.model]
    layers += [keras.layers.Flatten(), keras.layers.Dense(3)]
    stacked_classifier((32, 32, 3), *layers).save(tmp_path / "model.keras")
    model = load_trained(tmp_path / "model.keras")
    expected = model(np.float32(pixels(32, 32)))

    write_saved_model(model, tmp_path / "export")
    graph = SavedModel.FromString((tmp_path / "export/saved_model.pb").read_bytes())
    functions = graph.meta_graphs[0].graph_def.library.function
    nodes = [node for function in functions for node in function.node_def]
    assert not any(each.attr["_XlaMustCompile"].b for each in (*functions, *nodes))
    assert not any(node.op.startswith("Xla") for node in nodes)
    serve = tf.saved_model.load(tmp_path / "export").signatures["serving_default"]
    assert_close(serve(images=pixels(32, 32))["probabilities"], expected)

    pytest.importorskip("tf2onnx")
    card = ModelCard.model_construct(
        class_names=list("abc"), input_shape=(32, 32, 3), fit="crop", recipe="plain"
    )
    classify = CONVERTERS["onnx"].write(model, card, tmp_path)
    assert_close(classify(pixels(32, 32))["probabilities"], expected)
