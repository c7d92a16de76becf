"""A model that scans gets whole photos from every entrance, and its report shows its windows."""

import numpy as np
import pandas as pd
import pytest

from app.evaluation.evaluator import evaluate
from app.evaluation.predictions import read_predictions
from app.evaluation.report.strips import deciding_windows
from app.evaluation.run_scores import score_run, stored_headlines
from app.evaluation.scoring.runner import Candidate
from app.evaluation.scoring.selection import Images
from app.evaluation.settings import EvaluationSettings
from app.exporting.exporter import export_run
from app.inference.trained import from_run
from scaleproof.errors import UserError
from tests.scanning import COLOURS, FINDING, scanning_run


@pytest.fixture(scope="module")
def scored(tmp_path_factory, undrawn_plots):
    run, model, data = scanning_run(tmp_path_factory.mktemp("scanning"))
    return run, score_run(run, model, data, ["resolutions"]), data


def test_every_copy_is_the_whole_photo_and_no_records_are_written(scored):
    run, _, data = scored
    table = read_predictions(run.folder)
    assert table.groupby("scale")["scout_scale"].unique().map(list).to_dict() == {
        scale: [2 * scale] for scale in (35, 50, 70, 100, 150)
    }
    # The squares lie at the edges, where a central crop would lose them.
    assert (table["true_class"] == table["predicted_class"])[table["scale"] >= 70].all()
    assert not any(
        each.store.folder.exists() for each in data.scaled("test", "resolutions").values()
    )


def test_the_report_says_what_was_chosen_and_which_class_has_no_object(scored):
    run, results, _ = scored
    assert results.headlines == stored_headlines(run) == [FINDING]
    page = run.report_path.read_text()
    for words in (FINDING, "scans whole photos", "to 150% resolution.", "no object of its own"):
        assert words in page
    by = pd.read_csv(run.folder / "by.csv", dtype=str)
    assert by[["value", "images"]].to_numpy().tolist() == [["12", "8"], ["no object", "4"]]


def test_each_class_is_pictured_by_its_own_object(scored):
    run, results, data = scored
    images = Images("test", data.rows("test"))
    found = deciding_windows(results.unscaled[run.name], Candidate(from_run(run), data), images)
    assert [len(each) for each in found.values()] == [4, 0, 4]
    for name, pictures in found.items():
        for picture in pictures.values():
            is_object = (np.abs(np.asarray(picture.image, int) - COLOURS[name]) < 40).all(-1)
            assert 0.15 < is_object.mean() < 0.4


def test_beside_another_model_both_are_scored_at_resolutions(
    scored, make_run, colour_model, tmp_path
):
    run, _, data = scored
    other = make_run(tmp_path / "plain", data.source.location, colour_model(), test_fraction=0.4)[0]
    _, results = evaluate(EvaluationSettings((other.folder, run.folder), out=tmp_path / "out"))
    assert results.predictions["protocol"].unique().tolist() == ["resolutions"]
    assert f"{run.name}: {FINDING}" in results.headlines
    assert "over all resolutions" in " ".join(results.headlines)


def test_litert_is_refused_with_the_reason(scored, tmp_path):
    with pytest.raises(UserError, match="one fixed input size, and this model scans"):
        export_run(scored[0], export_to=tmp_path / "exports", format="litert")
    assert not (tmp_path / "exports").exists()
