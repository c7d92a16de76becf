"""The command on real runs."""

import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from app import analyze, train
from app.analysis.feature_maps import column_maps
from app.analysis.stacks import without_stack
from app.runs import Run
from pipelines.views.geometry import view_images
from pipelines.views.protocols import PROTOCOLS
from tests.app.phone import check_on_a_phone
from tests.conftest import CLASS_NAMES, draw_shapes

pytestmark = pytest.mark.slow

NAMES = ["<b>$a$", "=down", "block"]


@pytest.fixture(scope="module")
def columns(tiny_npz, tmp_path_factory):
    """A run whose filter 0 sums the pixels, and whose filter 1 is dead."""
    run = Run(tmp_path_factory.mktemp("analysis") / "sicnn")
    flags = "--recipe sicnn --widths 2 --column-sizes 3 5 --epochs 1 --protocol center-crops"
    where = ["--data", str(tiny_npz), "--out", str(run.folder), "--class-names", *NAMES]
    train.main([*flags.split(), "--no-export", *where])
    model = keras.saving.load_model(run.model_path)
    weights = [np.ones((5, 5, 1, 2)) * [1, 0], np.array([0, -1])]
    model.reader.get_layer("conv_1").set_weights(weights)
    model.save(run.model_path)
    return run


def test_a_pyramid_is_pictured_and_each_stack_is_zeroed(tiny_run, tmp_path, capsys):
    folder = shutil.copytree(tiny_run.folder, tmp_path / "run")
    analyze.main([str(folder), "--baseline", str(tiny_run.folder)])
    assert "no stack 1: 22x22" in capsys.readouterr().out
    page = (folder / "analysis/report.html").read_text()
    assert page.count("data:image/png") == len(list(folder.glob("analysis/*.png"))) == 4

    ablation = pd.read_csv(folder / "analysis/stack-ablation.csv")
    whole = ablation[ablation["stacks"] == "all stacks"]["accuracy"]
    np.testing.assert_allclose(whole, pd.read_csv(tiny_run.scales_path)["accuracy"])
    assert ablation["stacks"].nunique() == 4

    found = pd.read_csv(folder / "analysis/probabilities.csv").query("scale == 100")
    scored = pd.read_csv(folder / "predictions.csv")
    scored = scored.query("scale == 100 and true_class == predicted_class")
    both = found.merge(scored, on="source")
    assert len(both) == 2 * len(scored) > 0
    np.testing.assert_allclose(both["probability_x"], both["probability_y"], atol=1e-4)


def test_zeroing_silences_one_stack_of_a_copy(tiny_run):
    model = keras.saving.load_model(tiny_run.model_path)
    images = np.ones((1, 28, 28, 1), np.float32)
    for each, expected in ((without_stack(model, 1), [True, False, True]), (model, [True] * 3)):
        maps = each.reader.get_layer("pyramid")(images).numpy()
        assert [stack.any() for stack in np.split(maps, 3, axis=-1)] == expected


def test_columns_get_table_1_and_figures_4_to_7(columns, tiny_npz):
    analyze.main([str(columns.folder)])
    folder = columns.folder / "analysis"
    pictures = {path.stem for path in folder.glob("*.png")}
    assert pictures == {"feature-maps", "favourites", "responses", "probabilities"}
    assert "filter 0 of the last layer" in (folder / "report.html").read_text()

    invariance = pd.read_csv(folder / "invariance.csv")
    assert len(invariance) == 4
    assert (invariance["transformed"] < invariance["untransformed"]).all()

    counts = pd.read_csv(folder / "favourites.csv").set_index(["filter", "column_size", "flipped"])
    assert counts["images"].groupby(level=[0, 1, 2]).sum().tolist() == [9] * 4 + [0] * 4
    model, images = (
        keras.saving.load_model(columns.model_path).reader,
        np.load(tiny_npz)["x_test"][..., None],
    )
    crops = [
        view_images(images, (28, 28), "crop", view) for view in PROTOCOLS["center-crops"].views
    ]
    standardized = model.get_layer("standardize")(np.concatenate(crops)).numpy()
    for size in (3, 5):
        top = np.argsort(-column_maps(model, standardized, size)["final"].max((1, 2, 3)))[:9]
        found = counts.sort_index().loc[(0, size, False), "images"]
        assert found.tolist() == np.bincount(top // 30, minlength=3).tolist()
    responses = pd.read_csv(folder / "responses.csv").query("column_size == 5")
    assert responses["activation"].iloc[-1] > responses["activation"].iloc[0] > 0


def test_the_report_can_be_read_on_a_phone(columns, browser):
    if not (report := columns.folder / "analysis/report.html").exists():
        analyze.main([str(columns.folder)])
    check_on_a_phone(browser, report)


def test_mistakes_are_named_before_anything_is_written(columns, tiny_run, tmp_path, capsys):
    own = shutil.copytree(columns.folder, tmp_path / "run", ignore=lambda *_: ["analysis"])
    cases = {
        "is not a run": [tmp_path],
        "--filter must be from 0 to 1, not 2": [own, "--filter", 2],
        "--filter needs tied columns": [tiny_run.folder, "--filter", 0],
        "other classes": [own, "--baseline", tiny_run.folder],
        "missing.npz": [own, "--data", tmp_path / "missing.npz"],
    }
    for message, flags in cases.items():
        with pytest.raises(SystemExit, match="2"):
            analyze.main(list(map(str, flags)))
        assert message in " ".join(capsys.readouterr().err.split())
    assert not (own / "analysis").exists()


def test_a_table_with_a_repeated_and_a_broken_file_can_be_analysed(tiny_run, tmp_path):
    run, rows = shutil.copytree(tiny_run.folder, tmp_path / "run"), ["path,label"]
    for number, image in enumerate(draw_shapes(2, seed=5)[0]):
        Image.fromarray(image).save(tmp_path / f"{number}.png")
        rows.append(f"{number}.png,{CLASS_NAMES[number % 3]}")
    (tmp_path / "broken.png").write_bytes(b"no picture")
    (tmp_path / "new.csv").write_text("\n".join([*rows, rows[1], "broken.png,down"]))
    flags = [
        "--data",
        str(tmp_path / "new.csv"),
        "--skip-unreadable",
        "--class-names",
        *CLASS_NAMES,
    ]
    analyze.main([str(run), *flags])
    assert pd.read_csv(run / "analysis/probabilities.csv")["source"].nunique() == 6
