"""What users stored with a released version opens, scores the same, resumes and exports."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from app import evaluate, export, predict, train, tune
from tests.released.make_fixtures import ROBUST

pytestmark = pytest.mark.slow
DATA = ["--data", "photos/labels.csv"]


@pytest.fixture(autouse=True, params=sorted(Path(__file__).parent.glob("v*.zip")))
def unpacked(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)


def read(folder, name):
    return pd.read_csv(Path(folder, f"{name}.csv"))


def test_a_run_and_its_export_score_as_they_did():
    evaluate.main(["runs/finished", "saved_models/finished", *DATA, "--out", "again"])
    stored = read("runs/finished", "predictions")
    scored = read("again", "predictions").groupby("model")
    assert scored.ngroups == 2
    for _, rows in scored:
        rows = rows[stored.columns].reset_index(drop=True)
        pd.testing.assert_frame_equal(rows, stored, atol=1e-4)


def test_a_run_exports_anew_to_the_answers_of_its_first_export(capsys):
    export.main(["runs/finished", "--name", "finished"])
    answers = []
    for version in (1, 2):
        capsys.readouterr()
        predict.main([f"saved_models/finished/{version}", "photos", "--json"])
        answers.append(pd.DataFrame(json.loads(capsys.readouterr().out)))
    assert len(answers[0]) == 48
    pd.testing.assert_frame_equal(*answers, atol=1e-4)


def test_a_killed_run_ends_as_the_unbroken_one_did():
    seen, begun = Path("runs/killed/seen.txt").read_text(), read("runs/killed", "history")
    Path("runs/killed").rename("runs/labels-robust")  # where the repeated command looks for it
    train.main([*ROBUST.split(), "--epochs", "12", "--resume", "--export-to", "exports"])
    Path("runs/labels-robust").rename("runs/killed")
    history = read("runs/killed", "history")
    pd.testing.assert_frame_equal(history[: len(begun)], begun)
    # Other processors round differently, and the difference grows with the epochs.
    unbroken = read("runs/finished", "history")
    np.testing.assert_allclose(history["loss"][:3], unbroken["loss"][:3], rtol=5e-3)
    assert len(history) == len(unbroken)
    assert Path("runs/killed/seen.txt").read_text() == seen
    tested = [read(f"runs/{run}", "predictions")["source"] for run in ("killed", "finished")]
    pd.testing.assert_series_equal(*tested)
    assert Path("exports/labels-robust/1/saved_model.pb").is_file()


def test_a_killed_search_keeps_its_trials_and_its_splits():
    stored = json.loads(Path("runs/search/search.json").read_text())["trials"]
    tune.main(["--out", "runs/search", "--resume", *DATA, "--export-to", "exports"])
    trials = read("runs/search", "trials")
    assert trials["status"].tolist() == ["completed"] * 3
    assert trials["seconds"][:2].tolist() == pytest.approx([each["seconds"] for each in stored[:2]])
    seen = [Path(f"runs/{run}/seen.txt").read_text() for run in ("search/best", "finished")]
    assert seen[0] == seen[1]
    assert Path("exports/search/1/saved_model.pb").is_file()
