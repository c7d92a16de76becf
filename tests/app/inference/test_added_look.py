"""`--second-look`, on a model that sees stripes only where they are enlarged."""

import shutil
from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from app import evaluate, export
from app.inference.added_look import with_second_look
from app.inference.loading import load_classifier
from app.inference.settings import ForeignSettings
from app.layers import FastConv
from app.layers.backbones.transformer import PatchTokens
from app.layers.head import Head
from app.layers.looks.attention_pooling import AttentionPooling, Tokens
from app.models import ImageClassifier
from app.recipes import PRESETS
from app.runs import Run
from scaleproof.errors import UserError
from scaleproof.inference.exports import read_card
from scaleproof.inference.predictor import Predictor
from tests.app.striped_squares import edge_detector, scene

pytestmark = pytest.mark.usefixtures("undrawn_plots")
PHOTOS, LABELS = np.array([scene(seed)[0] for seed in range(20)]), np.arange(20) % 2
POOLINGS = {
    "mean": keras.layers.GlobalAveragePooling2D(),
    "maximum": keras.layers.GlobalMaxPooling2D(),
    "tokens": lambda x: keras.layers.GlobalAveragePooling1D()(keras.layers.Reshape((64, 4))(x)),
    "attention": Tokens(name="tokens"),
}


@pytest.fixture(scope="module")
def striped_run(make_run):
    def make(folder, pooling="mean"):
        pixels, dense = keras.Input((32, 32, 3)), keras.layers.Dense(2, use_bias=False)
        reader = keras.Model(pixels, POOLINGS[pooling](edge_detector()(pixels)))
        attention = AttentionPooling((8, 8)) if pooling == "attention" else None
        model = ImageClassifier(reader, Head(dense, attention))
        dense.set_weights([30 * np.eye(dense.kernel.shape[0])[:, 2:4]])
        return make_run(folder, classes="ab", model=model)

    return make


@pytest.mark.parametrize("pooling", POOLINGS)
def test_it_reads_what_one_look_cannot(striped_run, tmp_path, pooling):
    run = striped_run(tmp_path, pooling)
    keras.backend.clear_session()  # new layers are then named as in a new process
    once = load_classifier(run.folder, ForeignSettings())
    seen_once = once.probabilities(np.array([once.fitted(photo) for photo in PHOTOS]))
    assert np.mean(seen_once.argmax(1) == LABELS) <= 0.75
    assert np.mean(np.argmax(with_second_look(run)(PHOTOS), 1) == LABELS) >= 0.9


@pytest.mark.parametrize("mirror", [False, True])
def test_it_mirrors_only_a_model_that_trained_on_mirrored_images(striped_run, tmp_path, mirror):
    run = striped_run(tmp_path / "first")
    recipe = replace(
        PRESETS["plain"], augmentation=replace(PRESETS["lenet5"].augmentation, mirror=mirror)
    )
    other = Run(tmp_path / "other")
    other.begin(replace(run.manifest(), recipe=recipe), {})
    shutil.copyfile(run.model_path, other.model_path)
    model, ramp = with_second_look(other), np.tile(np.arange(64.0)[:, None], (1, 64, 1, 3))
    closer = model.look(np.float32(ramp))["windows"][0, 0, :, 0]
    assert (closer[0] > closer[-1]) == mirror


def test_tokens_of_an_oblong_image_need_a_known_grid(make_run, tmp_path):
    def oblong(name, tokens):
        head = [keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(4, "softmax")]
        return make_run(
            tmp_path / name, model=keras.Sequential([keras.Input((8, 16, 3)), tokens, *head])
        )

    model = with_second_look(oblong("patches", PatchTokens((2, 2), 5, 1)))
    assert model.locator.grid == (4, 8)
    with pytest.raises(UserError, match="does not say where its tokens lie"):
        with_second_look(oblong("unknown", keras.layers.Reshape((32, 12))))


@pytest.mark.slow
def test_evaluate_compares_both_and_the_export_gives_the_same_answers(
    striped_run, colours, tmp_path, capsys
):
    pytest.importorskip("tf2onnx", reason="needs the `onnx` extra")
    run, photos, out = striped_run(tmp_path / "run"), tmp_path / "photos", tmp_path / "scores"
    for number, photo in enumerate(PHOTOS):
        (folder := photos / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo).save(folder / f"{number:02}.png")
    export.main(f"{run.folder} --second-look --format onnx --export-to {tmp_path}/live".split())
    version = run.export_path()
    assert read_card(version).reads_originals
    models = [run.folder, version, (version / "model.onnx").rename(tmp_path / "alone.onnx")]
    flags = f"--second-look --protocol unscaled --data {photos} --out {out}".split()
    evaluate.main([*map(str, models), *flags])
    answers = pd.read_csv(out / "predictions.csv").pivot_table("probability", "source", "model")
    assert len(answers.columns) == 4
    twice = answers.pop("run + second look")
    assert np.abs(answers.pop("run") - twice).mean() > 0.05
    np.testing.assert_allclose(answers, np.c_[twice, twice], atol=2e-3)
    with pytest.raises(SystemExit):
        evaluate.main([str(colours.folder), *flags])
    assert "Error: colours pools no feature map" in capsys.readouterr().err


@pytest.mark.slow
def test_a_backbone_of_our_own_convolutions_exports_with_it(make_run, tmp_path):
    layers = [keras.layers.Rescaling(1 / 64), FastConv(4, 5), keras.layers.GlobalAvgPool2D()]
    model = keras.Sequential([keras.Input((12, 16, 3)), *layers, keras.layers.Dense(4, "softmax")])
    run = make_run(tmp_path / "run", model=model)
    export.main(f"{run.folder} --second-look --export-to {tmp_path}/live".split())
    outputs = Predictor(run.export_path()).session.run(PHOTOS[:2])
    assert outputs.keys() == {"label", "probabilities"}  # as without the second look
    expected = with_second_look(run)(PHOTOS[:2])
    np.testing.assert_allclose(outputs["probabilities"], expected, atol=2e-3)
