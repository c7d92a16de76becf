import json
import shutil
import sys
import zipfile

import keras
import numpy as np
import pytest
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from app import predict
from app.exporting.converters import CONVERTERS
from app.exporting.exporter import export_run
from app.models import Task, build_model
from app.recipes.networks import MaxoutNet, Sfcnn, Sicnn
from app.runs.exports import copied_run
from pipelines.views.geometry import fit_images
from scaleproof.errors import UserError
from scaleproof.inference import exports
from scaleproof.inference.onnx_files import OnnxSession, load_onnx
from scaleproof.inference.predictor import Predictor

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("network", "side"),
    [
        (Sfcnn(), 32),
        (Sfcnn(), 64),
        (Sicnn(widths=(4, 4), column_sizes=(3, 7)), 32),
        (MaxoutNet(widths=(2, 2, 2), dense_units=4, flip=True, initial_range=0.2), 12),
    ],
    ids=["sfcnn", "sfcnn with spectral kernels", "sicnn", "maxout"],
)
@pytest.mark.parametrize("format", CONVERTERS)
def test_the_file_matches_keras_beside_a_whole_saved_model(
    format, network, side, make_run, picture, tmp_path
):
    converter = CONVERTERS[format]
    for module in converter.modules:
        pytest.importorskip(module, reason=f"needs the `{converter.extra}` extra")
    keras.utils.set_random_seed(0)
    model = build_model(network, Task((side, side, 3), classes=4))
    export_run(make_run(tmp_path / "run", model=model), export_to=tmp_path / "out", format=format)

    version = exports.find_version(tmp_path / "out/run")
    images = np.stack([picture(seed, side, side) for seed in range(3)])
    expected = model(images).numpy()
    assert np.ptp(expected, axis=0).max() > 1e-3
    converted = converter.load((version / converter.file_name).read_bytes())
    np.testing.assert_allclose(converted(images)["probabilities"], expected, atol=1e-5)
    np.testing.assert_allclose(Predictor(version).probabilities(images), expected, atol=1e-5)


def test_a_missing_extra_is_named_and_nothing_is_published(colours, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(UserError, match=r"\.\[onnx\]"):
        export_run(colours, export_to=tmp_path, format="onnx")
    assert exports.models(tmp_path) == {}


@pytest.mark.parametrize("format", CONVERTERS)
def test_layers_that_keras_gives_to_xla_or_that_onnx_lacks(format, make_run, picture, tmp_path):
    pytest.importorskip(CONVERTERS[format].modules[0])
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Rescaling(1 / 64, -2),
        keras.layers.Conv2D(8, 3, activation="gelu"),
        keras.layers.Conv2D(8, 3, strides=2, groups=4, activation="celu"),
        keras.layers.Permute((3, 1, 2)),
        keras.layers.Conv2D(4, 2, data_format="channels_first"),
        keras.layers.Flatten(),
        keras.layers.Dense(4, "softmax"),
    ]
    model = keras.Sequential([keras.Input((12, 16, 3)), *layers])
    images = np.stack([picture(seed) for seed in range(3)])
    version = export_run(make_run(tmp_path / "run", model=model), export_to=tmp_path, format=format)

    graph = (version / "saved_model.pb").read_bytes()
    assert b"_XlaMustCompile" not in graph
    saved = SavedModel.FromString(graph).meta_graphs[0].graph_def
    nodes = [node for function in saved.library.function for node in function.node_def]
    assert {node.attr["data_format"].s for node in nodes if node.op == "Conv2D"} <= {b"", b"NHWC"}
    converted = CONVERTERS[format].load((version / CONVERTERS[format].file_name).read_bytes())
    np.testing.assert_allclose(converted(images)["probabilities"], model(images), atol=1e-5)


@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
def test_the_onnx_file_alone_takes_any_size_and_names_the_class(fit, make_run, picture, tmp_path):
    pytest.importorskip("tf2onnx")
    run = make_run(tmp_path / "run", fit=fit)
    version = export_run(run, export_to=tmp_path / "out", format="onnx")
    shutil.copy(version / "model.onnx", tmp_path)
    alone, saved_model = load_onnx(tmp_path / "model.onnx"), Predictor(version)
    assert (alone.class_names, alone.fit) == (saved_model.class_names, fit)
    assert copied_run(alone.run_copy).seen() == run.seen()
    session = OnnxSession(tmp_path / "model.onnx")
    assert tuple(json.loads(session.metadata["class_names"])) == alone.class_names
    assert session.outputs == ["probabilities", "label"]
    for size in [(12, 16), (12, 45), (101, 16), (5, 3)]:
        images = np.stack([picture(seed, *size) for seed in range(3)])
        ours, expected = alone.forward(images), saved_model.forward(images)
        np.testing.assert_allclose(ours["probabilities"], expected["probabilities"], atol=2e-3)
        assert ours["label"].tolist() == [label.decode() for label in expected["label"]]


@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
@pytest.mark.parametrize("shape", [(12, 16, 3), (41, 41, 1)])
def test_onnx_fits_images_as_the_records_do(fit, shape):
    pytest.importorskip("tf2onnx")
    from onnx import helper

    from app.exporting.onnx_graph import OPSET, fitting_graph

    card = exports.ModelCard(class_names=("a",), input_shape=shape, fit=fit, recipe="", run_id="")
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(fitting_graph(card), opset_imports=opsets, ir_version=8)
    session, random = OnnxSession(model.SerializeToString()), np.random.default_rng(0)
    height, width, channels = shape
    for size in [(height, width), (height, 31), (31, width), (1, 1), (1, 500), (700, 2), (99, 170)]:
        images = random.integers(0, 256, (2, *size, channels), np.uint8)
        difference = session.run(images)["fitted"] - np.int_(fit_images(images, shape[:2], fit))
        assert np.abs(difference).max() <= (size != shape[:2])
        assert np.mean(difference != 0) < 0.02


def test_predict_takes_the_onnx_file(make_run, picture, png, tmp_path, capsys):
    pytest.importorskip("tf2onnx")
    version = export_run(make_run(tmp_path / "run"), export_to=tmp_path / "out", format="onnx")
    (tmp_path / "a.png").write_bytes(png(picture(0, 40, 30)))
    rows = []
    for model in (version, (version / "model.onnx").rename(tmp_path / "alone.onnx")):
        predict.main([str(model), str(tmp_path / "a.png"), "--json"])
        rows += json.loads(capsys.readouterr().out)
    assert rows[1] == rows[0] | {"probability": pytest.approx(rows[0]["probability"], abs=1e-5)}


def test_the_litert_file_carries_its_class_names(make_run, tmp_path):
    pytest.importorskip("ai_edge_litert")
    version = export_run(make_run(tmp_path / "run"), export_to=tmp_path / "out", format="litert")
    card = exports.read_card(version)
    with zipfile.ZipFile(version / "model.tflite") as packed:
        assert tuple(packed.read("labels.txt").decode().splitlines()) == card.class_names
        assert exports.ModelCard.model_validate_json(packed.read("model.json")) == card
