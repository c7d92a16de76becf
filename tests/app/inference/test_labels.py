"""One function chooses the label, so `unknown` reaches every export and command."""

import json
import zipfile

import numpy as np
import pytest
from PIL import Image

import scaleproof
from app import predict
from app.evaluation.scoring.runner import Candidate, score
from app.evaluation.scoring.selection import Images
from app.exporting.converters import CONVERTERS
from app.exporting.exporter import export_run
from app.models import ImageClassifier
from pipelines.records.prepared import PreparedData
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from scaleproof.inference import labels
from scaleproof.inference.onnx_files import load_onnx
from scaleproof.inference.predictor import Predictor

PROBABILITIES = np.array([[0.2, 0.4, 0.4], [0.5, 0.2, 0.3]])


def test_ties_go_to_the_first_class():
    names, probabilities = labels.ranked({"probabilities": PROBABILITIES}, list("abc"), top_k=2)
    assert names.tolist() == [["b", "c"], ["a", "c"]]
    assert probabilities.tolist() == [[0.4, 0.4], [0.5, 0.3]]


def test_unknown_has_no_probability_and_the_likeliest_classes_follow():
    outputs = {"probabilities": PROBABILITIES, "is_known": np.array([True, False])}
    names, probabilities = labels.ranked(outputs, list("abc"), top_k=9)
    assert names.tolist() == [["b", "c", "a"], ["unknown", "a", "c"]]
    assert probabilities.tolist() == [[0.4, 0.4, 0.2], [0, 0.5, 0.3]]


def test_a_class_named_unknown_shares_the_label():
    outputs = {"probabilities": PROBABILITIES, "is_known": np.array([True, False])}
    names, probabilities = labels.ranked(outputs, ("a", "unknown", "c"), top_k=3)
    assert names.tolist() == [["unknown", "c", "a"], ["unknown", "a", "c"]]
    assert probabilities.tolist() == [[0.4, 0.4, 0.2], [0.2, 0.5, 0.3]]


@pytest.mark.slow
def test_unknown_reaches_every_label(
    make_run, colour_model, picture, tmp_path, monkeypatch, capsys
):
    def only_blue_is_known(model, images):
        probabilities = model(images)
        return {"probabilities": probabilities, "is_known": probabilities[:, 0] > 0.5}

    pytest.importorskip("tf2onnx")
    pytest.importorskip("ai_edge_litert")
    monkeypatch.setattr(ImageClassifier, "answers", only_blue_is_known)
    pixels = np.stack([picture(seed, 16, 16) // 4 for seed in range(20)])
    pixels[:10, ..., 2] += 150
    pixels[10:, ..., 0] += 150
    photos, expected = tmp_path / "photos", ["blue"] * 10 + ["unknown"] * 10
    for at, image in enumerate(pixels):
        (folder := photos / ("blue", "red")[at // 10]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{at}.png")
    run = make_run(tmp_path / "run", classes=("blue", "red"), model=colour_model((2, 0)))
    lite = export_run(run, export_to=tmp_path / "models", format="litert") / "model.tflite"
    version = export_run(run, export_to=tmp_path / "models", format="onnx")

    model = Predictor(version)
    assert [label.decode() for label in model.forward(pixels)["label"]] == expected
    assert load_onnx(version / "model.onnx").forward(pixels)["label"].tolist() == expected
    lines = zipfile.Path(lite, "labels.txt").read_text(encoding="utf-8").splitlines()
    indices = CONVERTERS["litert"].load(lite.read_bytes())(pixels)["label_index"]
    assert [lines[at] for at in indices] == expected
    assert scaleproof.load(run.folder).predict(pixels)["label"].tolist() == expected
    predict.main([str(version), str(photos), "--json"])
    assert [row["label"] for row in json.loads(capsys.readouterr().out)] == expected

    settings = DataSettings(str(photos))
    data = PreparedData(open_source(settings), settings, model.input_shape)
    scored = score([Candidate(model, data)], Images("test", data.rows("test")), ["unscaled"])
    pairs = scored.predictions[["true_class", "predicted_class"]].itertuples(index=False)
    assert set(pairs) == {("blue", "blue"), ("red", "red")}
