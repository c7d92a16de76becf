"""What users stored with a released version opens, scores the same, resumes and exports."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import scaleproof
from app import evaluate, export, train, tune
from app.layers.earlier_formats import with_parts
from app.runs import Run
from app.training.variables import checkpointed
from tests.released.make_fixtures import RUNS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn_plots")]
EXPORTED_ANEW = [(1, "finished"), (2, "finished"), (3, "boxes"), (4, "finished")]
"""One run of each format, and of each locator."""


@pytest.fixture(autouse=True)
def unpacked(version, tmp_path, monkeypatch):
    """The data has moved since it was stored. A backbone may not, so its stored path is edited."""
    shutil.unpack_archive(Path(__file__).with_name(f"v{version}.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    for path in Path("runs").glob("*/recipe.json"):
        stored = json.loads(path.read_text())
        if "backbone" in (trunk := stored["recipe"]["network"]["trunk"]):
            trunk["backbone"] = str(tmp_path / Path(trunk["backbone"]).name)
            path.write_text(json.dumps(stored))


@pytest.fixture
def without_report(monkeypatch):
    """These tests read only the tables."""
    for module in ("evaluator", "run_scores"):
        monkeypatch.setattr(f"app.evaluation.{module}.write_report", lambda *args, **kwargs: None)


def read(folder, name):
    return pd.read_csv(Path(folder, f"{name}.csv"))


def data_flag(version, name="finished"):
    return RUNS[version][name].split()[:2]


@pytest.mark.usefixtures("without_report")
@pytest.mark.parametrize(("version", "name"), [(v, name) for v in RUNS for name in RUNS[v]])
def test_a_run_its_stored_export_and_a_new_export_score_as_the_run_did(version, name):
    stored_exports = [*map(str, Path("saved_models", name).glob("1"))]
    assert stored_exports or name == "boxes"
    models = [f"runs/{name}", *stored_exports]
    if (version, name) in EXPORTED_ANEW:
        export.main([f"runs/{name}", "--name", "anew"])
        models.append("saved_models/anew")
    evaluate.main([*models, *data_flag(version, name), "--out", "again"])
    stored = read(f"runs/{name}", "predictions")
    scored = read("again", "predictions").groupby("model")
    assert scored.ngroups == len(models)
    for _, rows in scored:
        rows = rows[rows["protocol"].isin(stored["protocol"])]
        rows = rows[stored.columns].reset_index(drop=True)
        # Boxes and scales are stored to four decimals.
        pd.testing.assert_frame_equal(rows, stored, atol=2e-4)


@pytest.mark.parametrize(("version", "name"), [(2, "finished"), (3, "boxes"), (4, "finished")])
def test_keras_itself_opens_a_stored_model_and_it_answers_as_its_parts_do(version, name):
    """The test above holds those parts to the stored answers."""
    model = keras.saving.load_model(f"runs/{name}/model.keras")
    size = (model.input_shape[2] or 96, model.input_shape[1] or 72)
    photos = np.float32([Image.open(f"scenes/{number}.png").resize(size) for number in range(4)])
    found, parts = model(photos), with_parts(model)
    assert np.ptp(found, axis=0).max() > 0.01
    np.testing.assert_allclose(found, parts(photos), atol=1e-5)
    if parts.looks_twice:  # a stored checkpoint of fine-tuning begins with the graph's variables
        stored = [each for each in model.variables if each.name != "usual_side"]
        assert list(map(id, checkpointed(parts, on_features=False))) == list(map(id, stored))


@pytest.mark.parametrize("version", [1, 4])
def test_a_stored_export_without_its_records_is_not_scored_on_a_guess(version, capsys):
    shutil.rmtree("saved_models/finished/1/assets.extra")
    with pytest.raises(SystemExit, match="2"):
        evaluate.main(["saved_models/finished", *data_flag(version), "--image-size", "32"])
    assert "--assume-unseen" in capsys.readouterr().err


@pytest.mark.parametrize("version", RUNS)
def test_a_killed_run_ends_as_the_unbroken_one_did(version):
    run = Path("runs/killed").rename("runs/labels-robust")  # where the repeated command looks
    seen, begun = (run / "seen.txt").read_text(), read(run, "history")
    train.main([*RUNS[version]["finished"].split(), "--resume", "--no-export"])
    history, unbroken = read(run, "history"), read("runs/finished", "history")
    pd.testing.assert_frame_equal(history[: len(begun)], begun)
    assert len(begun) < len(history) == len(unbroken)
    # Other processors round differently, and the difference grows with the epochs.
    compared = slice(len(begun) + 2)
    np.testing.assert_allclose(history["loss"][compared], unbroken["loss"][compared], rtol=5e-3)
    assert (run / "seen.txt").read_text() == seen
    tested = [read(folder, "predictions") for folder in (run, "runs/finished")]
    pd.testing.assert_series_equal(
        *(rows.query("protocol == 'seven-scales'").source for rows in tested)
    )
    assert (run / "report.html").is_file()


@pytest.mark.usefixtures("without_report")
@pytest.mark.parametrize(("version", "name"), [(2, "finished"), (3, "boxes"), (4, "finished")])
def test_a_new_run_starts_from_a_stored_runs_weights(version, name):
    flags = "--epochs 1 --learning-rate 1e-9 --protocol unscaled --no-export --out runs/warm"
    train.main(["--start-from", f"runs/{name}", *data_flag(version, name), *flags.split()])
    first, *_, last = read(f"runs/{name}", "history")["val_loss"]
    assert read("runs/warm", "history")["val_loss"][0] < (first + last) / 2 < first


@pytest.mark.usefixtures("without_report")
@pytest.mark.parametrize("version", [1])
def test_a_killed_search_keeps_its_trials_and_its_splits(version):
    stored = json.loads(Path("runs/search/search.json").read_text())["trials"]
    tune.main(["--out", "runs/search", "--resume", *data_flag(version), "--export-to", "exports"])
    trials = read("runs/search", "trials")
    assert trials["status"].tolist() == ["completed"] * 3
    assert trials["seconds"][:2].tolist() == pytest.approx([each["seconds"] for each in stored[:2]])
    seen = [Path(f"runs/{run}/seen.txt").read_text() for run in ("search/best", "finished")]
    assert seen[0] == seen[1]
    assert Path("exports/search/1/saved_model.pb").is_file()


@pytest.mark.parametrize("version", [4])
def test_a_stored_run_on_boxes_classifies_given_boxes_and_warns_of_whole_photos(version, capsys):
    model = scaleproof.load("runs/boxes")
    given = model.predict(boxes="scenes/boxes.csv").set_index("path")
    scored = read("runs/boxes", "predictions").query("protocol == 'unscaled'")
    given = given.loc[scored["source"].str.removesuffix("#0")]
    np.testing.assert_allclose(given["probability"], scored["probability"], atol=1e-4)
    assert "whole photos" not in capsys.readouterr().err
    model.predict("scenes/0.png")
    assert "does not search whole photos" in " ".join(capsys.readouterr().err.split())
    assert not Run(Path("runs/finished")).manifest().has_boxes


@pytest.mark.parametrize("version", [4])
def test_a_stored_run_on_boxes_is_scored_on_whole_photos_only_when_asked(version, capsys):
    train.main(["--out", "runs/boxes", "--resume", *data_flag(version, "boxes")])
    assert capsys.readouterr().out.startswith("boxes does not look for objects in whole photos.")
    evaluate.main(
        ["runs/boxes", *data_flag(version, "boxes"), "--protocol", "photos", "--out", "e"]
    )
    labels, scored = read("e", "photo_labels"), read("runs/boxes", "predictions")
    assert {*labels["source"] + "#0"} == {*scored["source"]}
