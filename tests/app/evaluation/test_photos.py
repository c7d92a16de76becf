"""The protocol `photos`, with a model that finds squares and photos whose outcomes are known."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from app import evaluate as command
from app import prepare, workflow
from app.evaluation.evaluator import evaluate
from app.evaluation.report.photo_display import stored_photos_for_display
from app.evaluation.run_scores import score_run, stored_headlines
from app.evaluation.scoring.detectors import on_windows
from app.evaluation.settings import EvaluationSettings
from app.exporting.exporter import export_run
from app.inference.trained import from_run
from app.recipes import preset_for
from app.runs import Manifest, Plan, Run
from pipelines.settings import DataSettings
from scaleproof.errors import UserError
from tests import scenery
from tests.squares import NAMES, SIDE, square_finder

pytestmark = pytest.mark.usefixtures("undrawn_plots")

GREEN, RED = CLASSES = tuple(sorted(NAMES))
FOUND, FAINT = 230, 100
"""Brightnesses on either side of the model's threshold."""


def save_photos(folder, photos, first_seed=0):
    """Each photo has a split, and squares of a colour, a brightness and a label or ""."""
    folder.mkdir(exist_ok=True)
    rows = ["path,split,camera,label,xmin,ymin,xmax,ymax"]
    for seed, (split, squares) in enumerate(photos, first_seed):
        pixels, start = np.array(scenery.photo(seed, 80, 160)) // 8, f"{seed}.png,{split},"
        start += "ab"[seed % 2]
        for place, (colour, brightness, label) in enumerate(squares):
            left, top = 40 + 60 * place, 30 + seed % 7
            pixels[top : top + SIDE, left : left + SIDE, CLASSES.index(colour)] = brightness
            rows += [f"{start},{label},{left},{top},{left + SIDE},{top + SIDE}"] * bool(label)
        rows += [f"{start},,,,,"] * (not any(label for *_, label in squares))
        Image.fromarray(pixels).save(folder / f"{seed}.png", compress_level=1)
    (folder / "boxes.csv").write_text("\n".join(rows), encoding="utf-8")
    return folder / "boxes.csv"


def one(name, brightness=FOUND):
    return name, brightness, name


TRAIN = [("train", [one(CLASSES[n % 2])] * (n < 6)) for n in range(9)]
TEST = [
    *(("test", [one(RED), one(GREEN, 200)]) for _ in range(4)),
    ("test", [one(RED, FAINT)]),
    ("test", [(RED, 180, GREEN)]),  # a miss and a false alarm
    ("test", [(GREEN, 150, "")]),
    ("test", []),
]


def begun(folder, data, protocols=(), **flags):
    """A run of the default recipe as `train` begins it, with the model of squares."""
    plan = Plan(DataSettings(str(data), image_size=16, **flags), preset_for(str(data), None, None))
    prepared = workflow.prepare_data(plan.recipe, plan.data)
    names, model = prepared.class_names, square_finder(len(prepared.class_names))
    if not prepared.finds_objects:
        model = type(model).__base__(model.reader, model.head, model.first_look)
    manifest = Manifest(
        recipe=plan.recipe,
        data=plan.data,
        fingerprint=prepared.source.fingerprint,
        protocols=protocols or prepared.default_protocols,
        class_names=names,
        input_shape=prepared.shape,
        published=False,
        has_boxes=True,
    )
    (run := Run(folder)).begin(manifest, prepared.seen())
    model.save(run.model_path)
    return run, model, prepared, manifest.protocols


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return save_photos(tmp_path_factory.mktemp("squares"), TRAIN + TEST)


@pytest.fixture(scope="module")
def scored(data, tmp_path_factory):
    run, *rest = begun(tmp_path_factory.mktemp("runs") / "finder", data)
    return run, score_run(run, *rest)


def totals(results):
    """Of each model: photos, objects, those found, and false alarms."""
    rows = results.photos.objects.drop_duplicates("model")
    return rows[["photos", "objects", "found", "false_alarms"]].fillna(-1).to_numpy().tolist()


def test_a_run_is_scored_on_whole_photos_first(scored):
    run, results = scored
    assert run.manifest().protocols == ("photos", "scenes")
    table = pd.read_csv(run.folder / "objects.csv")
    assert table["class"].tolist() == ["all", GREEN, f"'{RED}"]
    counts = table[["objects", "found", "false_alarms"]].to_numpy().tolist()
    assert counts == [[10, 8, 2], [5, 4, 1], [5, 4, 1]]
    # Green stops at a recall of 0.8. Red reaches 1 after one false alarm.
    green, red = 81 / 101, (81 + 20 * 5 / 6) / 101
    assert table["ap50"].tolist() == pytest.approx([(green + red) / 2, green, red])
    first = table.iloc[0]
    assert first[["recall", "false_alarms_per_photo", "label_accuracy"]].tolist() == [
        *(0.8, 0.25, 5 / 8)
    ]
    for name in ("recall", "false_alarms_per_photo", "ap50", "label_accuracy"):
        assert first[f"{name}_low"] < first[name] < first[f"{name}_high"]
    mistakes = pd.read_csv(run.folder / "detections.csv").query("outcome != 'found'")
    assert mistakes[["source", "outcome", "cause", "xmin"]].to_numpy().tolist() == [
        ["13.png", "missed", "below the threshold", 40],
        ["14.png", "missed", "wrong class", 40],
        ["14.png", "false alarm", "wrong class", 40],
        ["15.png", "false alarm", "background", 40],
    ]
    assert results.headlines[0].startswith("On whole photos, the model finds 80% of objects (")
    assert "8 of 10 objects, with 2 false alarms in 8 photos" in results.headlines[1]
    assert "1 of the 2 without an object" in results.headlines[1]
    assert results.headlines[2] == "On close-ups of the labelled boxes, accuracy is 90.0%."
    assert stored_headlines(run) == results.headlines
    assert stored_photos_for_display(run.folder)["Whole photos"]["found"].tolist() == ["80.0%"]


def test_the_report_pictures_the_mistakes_before_the_close_ups(scored):
    page = scored[0].report_path.read_text(encoding="utf-8")
    order = ["10 objects in 8 photos", "Missed objects", "12 px: taken for =red", "False alarms<"]
    places = [page.index(words) for words in (*order, "59%: background", "Accuracy by scale")]
    assert places == sorted(places)
    assert GREEN not in page


def test_a_large_window_is_read_as_a_close_up_and_not_searched(scored):
    """It is mostly green, with one red square that a search would answer."""
    window = np.full((1, 64, 64, 3), (0, 90, 0), np.uint8)
    window[0, :SIDE, :SIDE, 0] = 255
    whole = from_run(scored[0])
    assert whole.probabilities(window).argmax() == 0
    for model in (whole, replace(whole, run=None)):
        outputs = on_windows(model).forward(window)
        assert outputs["probabilities"].argmax() == 1
        assert "candidate_boxes" not in outputs
        assert on_windows(model).examples_at_once(None) > 1


def test_another_threshold_and_recall_by_a_column(scored, tmp_path, capsys):
    flags = ["--protocol", "photos", "--min-probability", "0.3", "--by", "camera"]
    command.main([str(scored[0].folder), *flags, "--out", str(tmp_path)])
    first = pd.read_csv(tmp_path / "objects.csv").iloc[0]
    assert first[["threshold", "found", "label_accuracy"]].tolist() == [0.3, 9, 6 / 8]
    by = pd.read_csv(tmp_path / "objects_by.csv").query("column == 'camera'")
    assert by[["value", "objects", "recall"]].to_numpy().tolist() == [["a", 5, 0.8], ["b", 5, 1]]
    printed = capsys.readouterr().out
    assert printed.startswith("On whole photos, the model finds 90%")
    assert "Objects found by camera" in printed


def test_classes_that_are_left_out_raise_no_false_alarms(scored, tmp_path):
    """The one class is the data's first and the model's second."""
    settings = EvaluationSettings((scored[0].folder,), classes=(RED,), out=tmp_path)
    _, results = evaluate(settings)
    assert totals(results) == [[8, 5, 4, 1]]
    assert results.predictions.empty
    with pytest.raises(UserError, match="tells classes apart"):
        evaluate(replace(settings, protocol=("scenes",)))


def test_photos_without_any_object_give_false_alarms_and_seen_ones_are_left_out(scored, tmp_path):
    new = [("", []), ("", []), ("", [(RED, FOUND, "")]), ("", [])]
    table = save_photos(tmp_path / "empty", new, first_seed=100)
    seen = Image.open(f"{scored[0].manifest().data.data[:-9]}/8.png")
    seen.resize((240, 120)).save(table.parent / "103.png")
    names = [{"id": n, "file_name": f"{n}.png"} for n in range(100, 104)]
    coco = {"images": names, "annotations": [], "categories": [{"id": 1, "name": RED}]}
    (table.parent / "coco.json").write_text(json.dumps(coco))
    yolo = table.parent.with_name("yolo")
    shutil.copytree(table.parent, yolo / "images", ignore=shutil.ignore_patterns("*.csv", "*.json"))
    (yolo / "labels").mkdir()
    for number in range(100, 104):
        (yolo / f"labels/{number}.txt").touch()
    (yolo / "data.yaml").write_text("val: images\nnames: [a, b]")
    for file in (table, table.with_name("coco.json"), yolo):  # Each replaces the one before.
        settings = EvaluationSettings((scored[0].folder,), str(file), out=tmp_path / "out")
        folder, results = evaluate(settings)
        assert totals(results) == [[3, 0, 0, 1]]
        assert "raises 1 false alarm in 3 photos without objects" in results.headlines[0]
        assert "Left out 1 whole photo" in (folder / "report.html").read_text(encoding="utf-8")
    with pytest.raises(UserError, match="no boxes that can be used"):
        workflow.prepare_data(preset_for(str(table), None, None), DataSettings(str(table)))


def test_a_model_of_close_ups_says_so_first_and_is_scored_by_its_label(scored, data, tmp_path):
    run, *rest = begun(tmp_path / "close", data, ("unscaled",), close_ups=True)
    caution = "close does not look for objects in whole photos."
    assert score_run(run, *rest).headlines[0].startswith(caution)
    assert not (run.folder / "objects.csv").exists()
    with pytest.raises(UserError, match="--min-probability needs a model that finds objects"):
        evaluate(EvaluationSettings((run.folder,), min_probability=0.5, out=tmp_path / "out"))

    _, results = evaluate(EvaluationSettings((run.folder, scored[0].folder), out=tmp_path / "out"))
    assert results.headlines[0].startswith(caution)
    assert totals(results) == [[8, 10, -1, -1], [8, 10, 8, 2]]
    labels = results.photos.photo_labels.query("model == 'close'")
    assert labels["is_right"].tolist()[:4] == [True] * 4
    assert labels.query("objects == 0")["is_right"].tolist() == [False, False]


def test_a_single_class_is_scored_on_whole_photos_alone(data, tmp_path, capsys):
    prepare.main(["--data", str(data), "--classes", GREEN])
    assert capsys.readouterr().out.split()[-4:] == ["total", "2", "1", "5"]
    run, model, prepared, protocols = begun(tmp_path / "run", data, classes=(GREEN,))
    results = score_run(run, model, prepared, protocols)
    assert (protocols, totals(results)) == (("photos",), [[8, 5, 4, 1]])
    assert "Missed objects" in run.report_path.read_text(encoding="utf-8")
    assert run.scales().empty


def test_new_photos_without_objects_are_scored_beside_the_runs_own(scored, tmp_path):
    """The data's test split has no object, and the run has seen all the rest."""
    table = save_photos(tmp_path / "data", [*TRAIN, ("test", []), ("test", [(RED, FOUND, "")])])
    _, results = evaluate(EvaluationSettings((scored[0].folder,), str(table), out=tmp_path / "out"))
    assert totals(results) == [[2, 0, 0, 1]]


def test_photos_with_one_label_each_are_scored_whole_by_resolution(scored, data, tmp_path):
    rows = ["path,label", *(f"{data.parent}/{n}.png,{CLASSES[n % 2]}" for n in (13, 14))]
    (table := tmp_path / "labels.csv").write_text("\n".join(rows), encoding="utf-8")
    settings = EvaluationSettings((scored[0].folder,), str(table), out=tmp_path / "out")
    _, results = evaluate(settings)
    assert (results.photos, {*results.predictions["protocol"]}) == (None, {"resolutions"})
    with pytest.raises(UserError, match="photos needs boxes"):
        evaluate(replace(settings, protocol=("photos",)))


@pytest.mark.slow
def test_an_export_and_its_onnx_file_score_as_the_run_does(scored, tmp_path):
    run = Run(tmp_path / "run")
    run.begin(scored[0].manifest(), scored[0].seen())
    run.model_path.write_bytes(scored[0].model_path.read_bytes())
    version = export_run(run, export_to=tmp_path / "exports", format="onnx")
    models = (run.folder, version, (version / "model.onnx").rename(tmp_path / "alone.onnx"))
    _, results = evaluate(EvaluationSettings(models, protocol=("photos",), out=tmp_path / "out"))
    assert totals(results) == [[8, 10, 8, 2]] * 3
    assert (
        sum("No clear difference" in s and "on whole photos" in s for s in results.headlines) == 2
    )
