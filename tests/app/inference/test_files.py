"""The `predict` command."""

import csv
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from app import predict
from scaleproof.inference.predictor import Predictor


@pytest.fixture
def photos(tmp_path, picture, png, monkeypatch):
    """130 images, which is more than one batch, among files that are not images."""
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "photos/a, 花").mkdir(parents=True)
    for seed in range(130):
        (folder / f"{seed:03}.PNG").write_bytes(png(picture(seed, 10 + seed % 9, 16)))
    for litter in (".DS_Store", "._000.PNG", "notes.txt"):
        (folder / litter).write_text("not an image")
    return sorted(f"photos/a, 花/{file.name}" for file in folder.glob("[0-9]*"))


def run(capsys, *arguments):
    status = 0
    try:
        predict.main([str(argument) for argument in arguments])
    except SystemExit as stop:
        status = stop.code
    return status, *capsys.readouterr()


def test_a_folder_gives_one_row_an_image_from_any_way_to_name_the_model(colours, photos, capsys):
    version = colours.export_path()
    outcomes = [run(capsys, model, "photos") for model in (colours.folder, version, version.parent)]
    assert {outcome[:2] for outcome in outcomes} == {(0, outcomes[0][1])}

    header, *rows = csv.reader(io.StringIO(outcomes[0][1]))
    assert header == ["path", "label", "probability"]
    assert [row[0] for row in rows] == photos
    predictor = Predictor(version)
    for path, label, probability in rows:
        [alone] = predictor.probabilities(predictor.read(Path(path))[None])
        assert float(probability) == pytest.approx(alone.max(), abs=1e-5)
        assert label.removeprefix("'") == predictor.class_names[alone.argmax()]


def test_top_k_ranks_the_classes_and_names_stay_text(colours, photos, capsys):
    rows = json.loads(run(capsys, colours.folder, photos[0], "--top-k", "9", "--json")[1])
    assert sorted(row["label"] for row in rows) == sorted(colours.manifest().class_names)
    assert np.all(np.diff([row["probability"] for row in rows]) <= 0)
    assert sum(row["probability"] for row in rows) == pytest.approx(1, abs=1e-5)
    assert ",'=1+1," in run(capsys, colours.folder, photos[0], "--top-k", "4")[1]


def test_unreadable_paths_are_named_and_the_rest_classified(colours, photos, capsys, tmp_path):
    os.truncate(photos[1], 60)
    (tmp_path / "empty").mkdir()
    status, out, err = run(capsys, colours.folder, "gone.jpg", *photos[:3], "empty", "--json")
    assert status == 2
    assert [row["path"] for row in json.loads(out)] == [photos[0], photos[2]]
    assert all(f"Cannot classify {path}" in err for path in ("gone.jpg", photos[1], "empty"))


@pytest.mark.parametrize(
    ("pixels", "status", "cause"),
    [
        (np.eye(8, dtype=np.uint16) * 4095, 2, "0 to 4,095 (12 bits)"),
        (np.dstack([np.full((8, 8), 255), np.eye(8) * 255]).astype(np.uint8), 2, "transparency"),
        (np.eye(8, dtype=np.uint16) * 65535, 0, ""),
        (np.zeros((8, 8), np.uint8), 0, "nothing for 1 blank image"),
    ],
)
def test_a_picture_lost_to_the_way_it_was_saved_fails(
    colours, tmp_path, capsys, pixels, status, cause
):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    ended, out, err = run(capsys, colours.folder, tmp_path / "a.png", "--json")
    assert (ended, len(json.loads(out))) == (status, 1)
    assert cause in " ".join(err.split())


def test_files_that_are_not_images_are_counted(colours, photos, capsys):
    for name in ("a.PDF", "b.pdf", "c.CR2"):
        Path("photos", name).write_text("a stub")
    status, out, err = run(capsys, colours.folder, "photos")
    assert (status, len(out.splitlines())) == (0, 131)
    assert (
        "Passed over 4 files in no supported image or video format (2 .pdf, 1 .txt, 1 .cr2)." in err
    )
    assert run(capsys, colours.folder, photos[0])[2] == ""


def test_a_folder_of_models_lists_the_choices(colours, capsys):
    status, out, err = run(capsys, colours.export_path().parents[1], "photo.jpg")
    assert (status, out) == (2, "")
    assert str(colours.export_path().parent) in err
