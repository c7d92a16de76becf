"""The scout's box in the tables and the report, and the control on a sample."""

import numpy as np
import pandas as pd
import pytest

from app import evaluate
from app.evaluation.predictions import SCOUT_COLUMNS, read_predictions
from app.evaluation.report.strips import Picture
from tests.boxed import boxed_run


def test_each_box_is_drawn_in_its_place_and_colour():
    picture = Picture.of(np.full((20, 40, 1), 128, np.uint8))
    true, found = np.array([0.1, 0.2, 0.4, 0.9]), np.array([0.5, 0.1, 1, 0.6])
    pixels = np.asarray(picture.with_boxes(true, found).image)
    assert pixels.shape == (106, 212, 3)
    for colour, box in (((255, 212, 0), true), ((0, 229, 255), found)):
        rows, columns = np.nonzero((pixels == colour).all(-1))
        drawn = np.divide((columns.min(), rows.min(), columns.max(), rows.max()), (212, 106) * 2)
        np.testing.assert_allclose(drawn, box, atol=0.02)


@pytest.mark.slow
def test_a_comparison_has_boxes_only_for_the_model_that_finds_them(
    shared_folder, colour_model, tmp_path, monkeypatch, capsys
):
    run, rival, out = boxed_run(shared_folder), tmp_path / "colours.keras", tmp_path / "out"
    colour_model(channels=(1, 0)).save(rival)
    monkeypatch.setattr("pipelines.records.prepared._OBJECTS_IN_CONTROL", 3)
    monkeypatch.setenv("SCALEPROOF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("COLUMNS", "200")
    flags = ["--pixel-range", "0", "255", "--class-order", *run.manifest().class_names]
    evaluate.main([str(run.folder), str(rival), *flags, "--vote", "--out", str(out)])

    table = read_predictions(out)
    own, scout = table["model"] == run.name, table[list(SCOUT_COLUMNS)]
    assert scout[~own].isna().all(axis=None)
    assert (scout["scout_left"] < scout["scout_right"])[own].all()
    cells = pd.read_csv(out / "predictions.csv", dtype=str)[list(SCOUT_COLUMNS)][own]
    assert cells.map(len).max(axis=None) == len("0.1234")

    page = (out / "report.html").read_text()
    assert "Yellow: the labelled box. Dashed blue: where the scout found the object." in page
    assert "in a random sample of 3 of these 6 objects" in page
    assert "(sample of 3)" in capsys.readouterr().out
