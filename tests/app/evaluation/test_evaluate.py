"""The command, from its flags to its files."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import softmax

from app.evaluate import main
from app.exporting.exporter import export_run
from pipelines.records.batches import ordered_batches
from pipelines.settings import DataSettings
from pipelines.sources import open_source

pytestmark = pytest.mark.usefixtures("undrawn_plots")


@pytest.fixture(scope="module")
def photos(tmp_path_factory, paint):
    return paint(tmp_path_factory.mktemp("data") / "photos")


@pytest.fixture(scope="module")
def run(tmp_path_factory, photos, make_run):
    return make_run(tmp_path_factory.mktemp("runs") / "first", photos)[0]


@pytest.fixture(scope="module")
def their_model(tmp_path_factory, colour_model):
    """Takes pixels from 0 to 1 at its own size, and returns logits for red, green and blue."""
    path = tmp_path_factory.mktemp("theirs") / "their.keras"
    colour_model((0, 1, 2), (10, 14, 3), gain=5, activation=None).save(path)
    return path


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """Run the command, and return `predictions.csv`."""
    monkeypatch.chdir(tmp_path)

    def evaluate(*arguments):
        main([*map(str, arguments), "--out", "out"])
        return pd.read_csv("out/predictions.csv", dtype={"true_class": str, "predicted_class": str})

    return evaluate


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def refusal(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        assert exit.value.code == 2
        assert not (tmp_path / "runs").exists()
        return capsys.readouterr().err

    return refusal


def unseen(folder, *runs):
    examples = open_source(DataSettings(str(folder))).examples
    seen = set().union(*(run.seen() for run in runs))
    return set(examples["source"][~examples["digest"].isin(seen)])


@pytest.mark.slow
def test_a_trained_run_remembers_its_data_and_scores_as_it_did(tiny_run, tmp_path):
    command = [sys.executable, "-m", "app.evaluate", tiny_run.folder]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Accuracy by scale" in done.stdout
    assert "arning" not in done.stderr
    for name in ("scales.csv", "classes.csv", "predictions.csv"):
        table = pd.read_csv(tmp_path / "runs/shapes-evaluation" / name)
        assert (table.columns[0], set(table.pop("model"))) == ("model", {tiny_run.name})
        pd.testing.assert_frame_equal(table, pd.read_csv(tiny_run.folder / name), atol=1e-5)


def test_a_foreign_model_is_scored_on_every_image(evaluate, their_model, photos, tmp_path):
    (tmp_path / "order.txt").write_bytes("red\r\ngreen\r\nblue\r\n\r\n".encode("utf-8-sig"))
    flags = ["--data", photos, "--pixel-range", "0", "1", "--class-order", "order.txt"]
    predictions = evaluate(their_model, *flags)
    assert len(predictions) == 7 * 30
    assert (predictions["true_class"] == predictions["predicted_class"]).all()
    assert predictions["probability"].max() < 0.95  # at 0 to 255 it would be certain
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "from 50% to 150% scale" in page
    assert "nothing records which images it trained on" in page
    assert "Balanced" not in page
    assert "check --pixel-range" not in page


@pytest.mark.slow
def test_a_report_of_unscaled_images_says_nothing_of_other_scales(evaluate, run, tmp_path):
    phrases = ("stays within", "Weakest", "border", "flip soonest")
    for protocol, expected in (("seven-scales", True), ("unscaled", False)):
        scales = evaluate(run.folder, "--protocol", protocol)["scale"]
        text = (tmp_path / "out/report.html").read_text().partition("</style>")[2]
        assert [phrase in text for phrase in phrases] == [expected] * len(phrases)
    assert set(scales) == {100}


def test_a_wrong_class_order_is_pointed_out(evaluate, their_model, photos, capsys):
    wrong = ["--pixel-range", 0, 1, "--class-order", "green", "blue", "red"]
    evaluate(their_model, "--data", photos, "--protocol", "center-crops", *wrong)
    assert "check --pixel-range and --class-order" in capsys.readouterr().err


def test_photos_resized_since_the_training_are_suspected(evaluate, tmp_path, paint, make_run):
    photos = paint(tmp_path / "photos")
    run, *_ = make_run(tmp_path / "run", photos)
    for file in photos.glob("red/*.png"):
        Image.open(file).reduce(2).save(file)
    evaluate(run.folder)
    assert "no longer has 8 images" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_classes_that_are_left_out_are_not_suspected(evaluate, tmp_path, paint, make_run):
    run, *_ = make_run(tmp_path / "run", paint(tmp_path / "photos"))
    evaluate(run.folder, "--classes", "red", "green", "--protocol", "unscaled")
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "Left out 16 images" in page
    assert "no longer has" not in page


@pytest.mark.parametrize("through", ["run", "model.keras", "export"])
def test_seen_images_stay_out_after_the_folder_changes(
    evaluate, refusal, tmp_path, paint, make_run, through
):
    photos = paint(tmp_path / "photos")
    run, *_ = make_run(tmp_path / "run", photos)
    model = {"run": run.folder, "model.keras": run.model_path}.get(through)
    model = model or export_run(run, export_to=tmp_path / "exports").parent
    for file in list(photos.glob("*/*.png")):
        file.rename(file.with_name(f"renamed {file.name}"))
    paint(photos, counts=(3, 3, 3), seed=1)
    expected = unseen(photos, run)
    flags = []
    if through == "export":
        shutil.rmtree(run.folder)
        assert "Give them with --data" in refusal(model)
        flags = ["--data", photos]

    assert len(expected) == 6 + 9
    assert set(evaluate(model, *flags)["source"]) == expected


def test_a_test_image_that_an_npz_repeats_is_not_scored(evaluate, their_model, capsys):
    x = np.random.default_rng(0).integers(0, 256, (24, 8, 8, 3), np.uint8)
    y = np.arange(24) % 3
    np.savez("own.npz", x_train=x[:20], y_train=y[:20], x_test=x[18:], y_test=y[18:])
    flags = ["--pixel-range", 0, 1, "--protocol", "center-crops"]
    predictions = evaluate(their_model, "--data", "own.npz", *flags)
    assert set(predictions["source"]) == {"test/2", "test/3", "test/4", "test/5"}
    assert "'test/0', 'test/1'" in capsys.readouterr().err


@pytest.mark.slow
def test_unlike_models_meet_on_the_images_that_neither_saw(evaluate, tmp_path, paint, make_run):
    photos = paint(tmp_path / "photos", counts=(16, 16, 16))
    first, *_ = make_run(tmp_path / "a/run", photos, test_fraction=0.6)
    other = {"split_seed": 1, "fit": "pad", "class_names": ("green", "red", "blue")}
    second, *_ = make_run(tmp_path / "b/run", photos, shape=(24, 24, 3), test_fraction=0.6, **other)

    predictions = evaluate("a/run", "b/run")
    expected = unseen(photos, first, second)
    assert 0 < len(expected) < len(unseen(photos, first))
    assert predictions.groupby("model")["source"].agg(set).to_dict() == dict.fromkeys(
        ["a/run", "b/run"], expected
    )
    assert (predictions["true_class"] == predictions["predicted_class"]).all()


@pytest.mark.slow
def test_a_vote_and_a_comparison_of_a_sample(evaluate, tmp_path, photos, make_run, colour_model):
    good, good_model, data = make_run(tmp_path / "good", photos)
    grey_model = colour_model((0, 0, 0), (16, 16, 1))  # has no opinion, so it always says blue
    make_run(tmp_path / "grey", photos, grey_model, (16, 16, 1))
    predictions = evaluate("grey", good.folder, "--vote", "--per-class", 1)

    (batch,) = ordered_batches(data.scaled("test", "center-crops")[100], 99).as_numpy_iterator()
    mean = (np.asarray(good_model(batch["image"].astype("float32"))) + softmax([0, 0, 0])) / 2
    expected = pd.Series(mean.max(axis=1), [source.decode() for source in batch["source"]])
    vote = predictions.query("model == 'vote' and scale == 100")
    assert sorted(vote["true_class"]) == ["blue", "green", "red"]
    np.testing.assert_allclose(vote["probability"], expected[vote["source"]], atol=1e-5)

    def table(name):
        return pd.read_csv(tmp_path / f"out/{name}.csv").set_index("model")

    np.testing.assert_allclose(table("differences")["difference"], 2 / 3)
    assert table("hit_rates").loc["good", "hits"].tolist() == [3, 3, 3, 2, 1]
    assert table("summary")["training_cost"].to_dict() == {"grey": 1, "good": 1, "vote": 2}

    (tmp_path / "out/notes.txt").write_text("mine")
    evaluate(good.folder)
    left = {path.name for path in (tmp_path / "out").iterdir()}
    assert "notes.txt" in left
    assert not left & {"hit_rates.csv", "center-crops-confusion-2.png"}


def test_numbered_labels_take_a_runs_names(evaluate, tmp_path, make_run, colour_model, run):
    labels = np.arange(30) % 3
    images = np.random.default_rng(0).integers(0, 90, (30, 8, 8, 3), np.uint8)
    images[np.arange(30), ..., 2 - labels] += 150  # label 0 is blue, as in `run`
    np.savez("numbered.npz", x_train=images, y_train=labels)
    make_run(tmp_path / "unnamed", tmp_path / "numbered.npz", colour_model())

    predictions = evaluate(run.folder, "unnamed", "--data", "numbered.npz")
    assert set(predictions["true_class"]) == {"blue", "green", "red"}
    assert (predictions["true_class"] == predictions["predicted_class"]).all()


def test_files_that_it_did_not_write_are_never_replaced(refusal, run, tmp_path):
    before = {path: path.read_bytes() for path in run.folder.iterdir()}
    assert "is a run" in refusal(run.folder, "--out", run.folder)
    assert {path: path.read_bytes() for path in run.folder.iterdir()} == before
    (tmp_path / "report.html").write_text("mine")
    assert "did not write" in refusal(run.folder, "--out", tmp_path)
    assert "not a folder" in refusal(run.folder, "--out", tmp_path / "report.html/below")


def test_other_classes_are_refused(refusal, run, their_model, photos, paint, tmp_path):
    two = paint(tmp_path / "two", counts=(2, 2))
    assert "tells 3 classes apart, but the data has 2" in refusal(their_model, "--data", two)
    other = paint(tmp_path / "other", counts=(1, 1, 1), names=("red", "lime", "blue"))
    assert "'lime' where first has 'green'" in refusal(run.folder, "--data", other)
    order = ["--class-order", "red", "red", "blue"]
    assert "lacks 'green'" in refusal(their_model, "--data", photos, *order)


def test_data_that_has_moved_or_was_all_seen(refusal, tmp_path, paint, make_run):
    photos = paint(tmp_path / "photos")
    run, *_ = make_run(tmp_path / "run", photos)
    for name in unseen(photos, run):
        (photos / name).unlink()
    assert "All 24 images" in refusal(run.folder)
    shutil.rmtree(photos)
    assert "If it has moved" in refusal(run.folder)
    run.model_path.unlink()
    assert "--resume" in refusal(run.folder)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["absent"], "absent does not exist"),
        (["--vote"], "two models"),
        (["--per-class", 0], "at least 1"),
        (["--pixel-range", -1, 1], "not trained here"),
    ],
)
def test_wrong_flags(refusal, run, flags, message):
    assert message in refusal(run.folder, *flags)


def test_accuracy_by_the_columns_of_a_table(evaluate, refusal, their_model, photos, tmp_path):
    files = sorted(photos.glob("*/*.png"))
    table = pd.DataFrame({"path": files, "label": [file.parent.name for file in files]})
    table = table.assign(scale=["-1,5", "2", ""] * 10, **{"=camera": "@<b>"})
    table.loc[table["scale"] == "2", "label"] = "red"
    table.to_csv(tmp_path / "table.csv", index=False)
    flags = [their_model, "--data", "table.csv", "--class-order", "red", "green", "blue"]
    flags += ["--pixel-range", 0, 255]
    assert "'scale', '=camera'" in refusal(*flags, "--by", "distance")

    predictions = evaluate(*flags, "--protocol", "center-crops", "--by", "scale", "=camera")
    assert set(predictions["scale"]) == {100, 114, 133}
    assert set(predictions["table_scale"].dropna()) == {"-1,5", "2"}
    assert set(predictions["'=camera"]) == {"'@<b>"}
    assert pd.read_csv("out/by.csv").iloc[:3, 1:5].to_numpy().tolist() == [
        ["scale", "-1.5", 10, 1],
        ["scale", "2", 10, 0.3],
        ["scale", "(empty)", 10, 1],
    ]
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "@<b>" not in page
    assert re.search(r"<bdi>red</bdi></th>\s*<td>17</td>", page)  # each image once
    mistakes = page.partition("Most confident mistakes")[2]
    mislabelled = [file for file in files[1::3] if file.parent.name != "red"]
    assert [file for file in files if f"{file.parent.name}/{file.name}" in mistakes] == mislabelled
    evaluate(*flags, "--protocol", "unscaled")
    assert not list((tmp_path / "out").glob("by*"))
