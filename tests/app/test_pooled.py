"""`sicnn-pooled`, from `train` to its export and its analysis."""

import numpy as np
import pandas as pd
import pytest

import scaleproof
from app import analyze, train
from app.models import Task, build_model
from app.recipes.networks import PooledColumns
from app.runs import Run
from pipelines.views.geometry import view_images
from pipelines.views.protocols import View
from scaleproof.errors import UserError
from tests.conftest import draw_shapes


def test_padding_is_refused_since_the_gate_would_measure_it():
    with pytest.raises(UserError, match="--fit stretch or --fit crop"):
        build_model(PooledColumns(widths=(4,)), Task((8, 8, 1), 2, fit="pad"))


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn_plots")
def test_trained_at_one_size_it_reads_and_reports_the_others(tiny_npz, tmp_path):
    flags = "--recipe sicnn-pooled --widths 8 8 --gate-filters 8 --batch-size 12 --epochs 30"
    paths = ["--data", tiny_npz, "--out", tmp_path / "run", "--export-to", tmp_path / "exports"]
    train.main([*flags.split(), "--octaves", "1", *map(str, paths)])

    run = Run.open(tmp_path / "run")
    analyze.main([str(run.folder)])
    table = pd.read_csv(run.folder / "analysis/columns.csv").query("protocol == 'seven-scales'")
    np.testing.assert_allclose(table["usual_column"], table["scale"], rtol=0.25)
    scored = pd.read_csv(run.scales_path).set_index("scale")["accuracy"]["all"]
    assert table["accuracy"].mean() == pytest.approx(scored)
    assert scored > table["middle_column_accuracy"].mean()

    export, images = scaleproof.load(tmp_path / "exports/run"), draw_shapes(5, 2)[0]
    for zoom in (0.6, 1.0, 1.4):
        shown = view_images(images.reshape(-1, 28, 28, 1), (28, 28), "stretch", View(zoom=zoom))
        assert np.median(export.predict(list(shown.numpy()))["scale"]) == pytest.approx(zoom, 0.2)
