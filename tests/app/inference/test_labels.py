"""One function chooses the label, so another rule there reaches every export and command."""

import json

import numpy as np
import pytest
from PIL import Image

import scaleproof
from app import predict
from app.evaluation.scoring.runner import Candidate, score
from app.evaluation.scoring.selection import Images
from app.exporting.exporter import export_run
from app.inference import labels
from app.inference.onnx_files import load_onnx
from app.inference.predictor import Predictor
from pipelines.records.prepared import PreparedData
from pipelines.settings import DataSettings
from pipelines.sources import open_source


def test_ties_go_to_the_first_class():
    outputs = {"probabilities": np.array([[0.2, 0.4, 0.4], [0.5, 0.2, 0.3]])}
    names, probabilities = labels.ranked(outputs, ("a", "b", "c"), top_k=2)
    assert names.tolist() == [["b", "c"], ["a", "c"]]
    assert probabilities.tolist() == [[0.4, 0.4], [0.5, 0.3]]


@pytest.mark.slow
def test_another_rule_reaches_every_label(
    make_run, colour_model, picture, tmp_path, monkeypatch, capsys
):
    def only_if_blue(outputs, class_names, ops=np):
        return (*class_names, "other"), ops.where(outputs["probabilities"][..., 0] > 0.5, 0, 2)

    pytest.importorskip("tf2onnx")
    monkeypatch.setattr(labels, "choose", only_if_blue)
    pixels = np.stack([picture(seed, 16, 16) // 4 for seed in range(20)])
    pixels[:10, ..., 2] += 150
    pixels[10:, ..., 0] += 150
    photos, expected = tmp_path / "photos", ["blue"] * 10 + ["other"] * 10
    for at, image in enumerate(pixels):
        (folder := photos / ("blue", "red")[at // 10]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{at}.png")
    run = make_run(tmp_path / "run", classes=("blue", "red"), model=colour_model((2, 0)))
    version = export_run(run, export_to=tmp_path / "models", format="onnx")

    model = Predictor(version)
    assert [label.decode() for label in model.forward(pixels)["label"]] == expected
    assert load_onnx(version / "model.onnx").forward(pixels)["label"].tolist() == expected
    assert scaleproof.load(run.folder).predict(pixels)["label"].tolist() == expected
    predict.main([str(version), str(photos), "--json"])
    assert [row["label"] for row in json.loads(capsys.readouterr().out)] == expected
    settings = DataSettings(str(photos))
    data = PreparedData(open_source(settings), settings, model.input_shape)
    scored = score([Candidate(model, data)], Images("test", data.rows("test")), ["unscaled"])
    pairs = scored.predictions[["true_class", "predicted_class"]].itertuples(index=False)
    assert set(pairs) == {("blue", "blue"), ("red", "other")}
