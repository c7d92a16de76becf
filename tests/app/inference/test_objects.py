"""Objects and given boxes, from `predict` and from Python."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

import scaleproof
from app import predict
from app.exporting.exporter import export_run
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from pipelines.views.protocols import View
from pipelines.views.rendering import render
from scaleproof.errors import UserError
from scaleproof.images import resizing
from scaleproof.inference import batches, files, inputs
from tests.squares import CORNERS, NAMES, photo, trained_on_boxes

RED, GREEN = NAMES
XYXY = list(files.CORNERS)
HEADER = "path,xmin,ymin,xmax,ymax\n"


@pytest.fixture(autouse=True)
def _photos(tmp_path, monkeypatch):
    """`turned.png` is `squares.png`, stored on its side."""
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    Image.fromarray(photo()).save("photos/squares.png")
    Image.fromarray(photo([])).save("photos/empty.png")
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(photo())).save("photos/turned.png", exif=exif)


@pytest.fixture(scope="module")
def model(finder):
    return scaleproof.load(finder.export_path())


@pytest.fixture
def run(capsys, finder):
    def run(*arguments, model=finder.folder):
        status = 0
        try:
            predict.main([str(each) for each in (model, *arguments)])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return status, out, " ".join(err.split())

    return run


def test_objects_have_a_row_each_in_the_upright_photos_pixels(run):
    found = ["'=red,0.980,20,70,32,82", f"{GREEN},0.784,150,10,162,22", "'=red,0.588,90,40,102,52"]
    printed = re.sub(r"(\.\d{3})\d{3}", r"\1", run("--objects", "photos")[1])
    assert printed.splitlines() == [
        "path,label,probability,xmin,ymin,xmax,ymax",
        "photos/empty.png,,,,,,",
        *(f"photos/{name}.png,{row}" for name in ("squares", "turned") for row in found),
    ]
    empty, first, *_ = json.loads(run("photos", "--objects", "--json")[1])
    assert empty == {"path": "photos/empty.png"}
    assert [first[name] for name in ("label", *XYXY)] == [RED, *CORNERS[0]]


@pytest.mark.parametrize(("least", "count"), [(0, 4), (0.3, 4), (None, 3), (0.9, 1), (1, 0)])
def test_min_probability_moves_the_objects_and_a_whole_photos_label(model, least, count):
    found = model.objects(photo(), min_probability=least)
    assert found.columns.tolist() == ["path", "label", "probability", *XYXY]
    assert found.dropna(subset="label")[XYXY].to_numpy().tolist() == CORNERS[:count]
    faint, close_up = photo([(50, 50, 1, 100)]), photo()[70:82, 20:32]
    answers = model.predict([photo(), faint, close_up], min_probability=least)
    expected = [RED if count else "unknown", GREEN if count == 4 else "unknown", RED]
    assert answers["label"].tolist() == expected
    assert answers.columns.tolist() == ["path", "label", "probability", "box", "is_known", "scale"]


def test_the_command_takes_min_probability(run):
    assert len(run("photos/squares.png", "--objects", "--min-probability", 0.3)[1].split()) == 5
    assert ",unknown," in run("photos/squares.png", "--min-probability", 0.99)[1]


def test_corners_are_those_of_a_photo_that_was_reduced(model, monkeypatch):
    monkeypatch.setattr(resizing, "MOST_SCANNED_PIXELS", 120 * 200)
    found = model.objects(photo().repeat(3, 0).repeat(3, 1))
    np.testing.assert_allclose(found[XYXY], 3 * np.array(CORNERS[:3]), atol=0.01)


def test_given_boxes_keep_the_tables_order_and_decode_each_photo_once(run, monkeypatch):
    rows = [("turned", 1), ("squares", 0), ("turned", 2), ("empty", 0), ("squares", 3)]
    lines = [f"{name}.png,{','.join(map(str, CORNERS[at]))}\n" for name, at in rows]
    Path("photos/boxes.csv").write_text(HEADER + "".join(lines))
    decoded = []
    monkeypatch.setattr(batches, "opened", lambda x: decoded.append(x) or inputs.opened(x))
    status, out, err = run("--boxes", "photos/boxes.csv")
    table = pd.read_csv(io.StringIO(out))
    assert (status, len(decoded)) == (0, 3)
    assert table.drop(columns=["label", "probability"]).to_csv(index=False).split() == (
        [HEADER.strip(), *map(str.strip, lines)]
    )
    assert table["label"].drop(3).tolist() == [GREEN, "'=red", "'=red", GREEN]
    assert table["label"][3] != "unknown"
    assert "would call 1 box unknown" in err
    printed = json.loads(run("--boxes", "photos/boxes.csv", "--json", "--top-k", 2)[1])
    assert [row["is_known"] for row in printed[::2]] == [True, True, True, False, True]


def test_what_objects_prints_can_be_given_as_boxes(run, tmp_path):
    Path("out").mkdir()
    Path("photos/squares.png").rename("=1.png")
    Path("out/found.csv").write_text(found := run("photos", "=1.png", "--objects")[1])
    given = pd.read_csv(io.StringIO(run("--boxes", "out/found.csv")[1]))
    expected = pd.read_csv(io.StringIO(found))
    pd.testing.assert_frame_equal(*(each.drop(columns="probability") for each in (given, expected)))


@pytest.mark.parametrize(
    "text",
    [
        "Boxes\n\nFile Name;X1;Y1;X2;Y2;class\r\nsquares.png;150,0;10,0;162,0;22,0;\r\n",
        "image,x,y,width,height\nC:/Users/me/squares.png,150,10,12,12\n",
        HEADER + f"squares.png,0.75,{10 / 120},0.81,{22 / 120}\n",
    ],
)
def test_tables_are_read_as_in_training(model, text):
    Path("boxes.csv").write_text(text, encoding="utf-8-sig")
    [row] = model.predict(boxes="boxes.csv").to_dict("records")
    assert [row[name] for name in ("label", *XYXY)] == pytest.approx([GREEN, *CORNERS[1]])


def test_bad_boxes_are_named_and_the_others_classified(run):
    Path("boxes.csv").write_text(
        "path,xmin,ymin,xmax,ymax,image_width,image_height\n"
        "squares.png,195,0,260,50\n"
        "squares.png,150,-3,162,22\n"
        "gone.png,1,1,9,9\n"
        "squares.png,32,70,20,82\n"
        "squares.png,20,70,nan,82\n"
        "turned.png,20,70,32,82,120,200\n"
        "turned.png,20,70,32,82,200,120\n"
    )
    status, out, err = run("--boxes", "boxes.csv", "--image-root", "photos")
    assert status == 2
    assert [line.split(",")[:2] for line in out.split()[1:]] == [
        ["squares.png", GREEN],
        ["turned.png", "'=red"],
    ]
    for cause in (
        "Line 2 of boxes.csv: the box from (195, 0) to (260, 50) lies outside squares.png",
        "gone.png: No such file",
        "(20, 82) is not at least a pixel wide",
        "(nan, 82) is not at least",
        "is for a photo of 120x200, but turned.png is 200x120",
        "Could not classify 5 of",
    ):
        assert cause in err


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("path,label\nsquares.png,a", [], "has no boxes"),
        ("shot,x1,y1,x2,y2\nsquares.png,1,1,9,9", [], "Choose with --path-column, or"),
        (HEADER + "squares.png,1,1,9,", [], "Line 2 of boxes.csv: '' is not a plain number"),
        (HEADER + "photos,1,1,9,9\nphotos/empty.png,1,1,9,9", [], "names the folder"),
        ("path;x;y;w;h\nsquares.png;1.200;5;9,5;9", [], "has 1.200, though"),
        (HEADER, ["photos"], "--image-root"),
        (HEADER, ["--objects"], "Leave out --objects"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused(run, text, flags, cause):
    Path("boxes.csv").write_text(text)
    status, out, err = run(*flags, "--boxes", "boxes.csv")
    assert (status, out) == (2, "")
    assert cause in err


def test_a_large_box_is_read_as_one_close_up(model):
    pixels = photo()
    pixels[30:110, 5:85, 1] = 110  # around the brightest square, which is red
    assert model.predict(pixels[30:110, 5:85])["label"].item() == RED
    assert model.predict(pixels, boxes=[5, 30, 85, 110])["label"].item() == GREEN
    pixels = photo([])  # A box as large as the photo has the training photos' proportions.
    pixels[..., 1], pixels[10:110, 10:110] = 220, (255, 0, 0)
    assert model.predict(pixels)["label"].item() == RED
    assert model.predict(pixels, boxes=[0, 0, 200, 120])["label"].item() == GREEN


def test_any_model_gets_the_close_ups_that_unscaled_scores(colours, picture):
    boxes = [[0, 0, 30, 20], [100.5, 40, 130, 115], [10, 10, 190, 110], [192, 50, 200, 58]]
    Image.fromarray(picture(0, 120, 200)).save("photos/smooth.png")
    table = pd.DataFrame(boxes, columns=XYXY).assign(path="photos/smooth.png", label=list("abab"))
    table.to_csv("boxes.csv", index=False)
    source, model = open_source(DataSettings("boxes.csv")), scaleproof.load(colours.export_path())
    scored = render(source, source.examples, model.input_shape, "crop", [View()])
    expected, given = model.predict([view for (view,) in scored]), model.predict(boxes=table)
    assert given["probability"].nunique() == 4
    pd.testing.assert_frame_equal(given.iloc[:, 1:3], expected.iloc[:, 1:3])


def test_python_takes_boxes_as_lists_arrays_and_tables(model):
    one, both = "photos/squares.png", ["photos/squares.png", "photos/turned.png"]
    green, red = CORNERS[1:3]
    table = pd.DataFrame([green, red], columns=XYXY)
    named = table.assign(path=["turned.png", "squares.png"])
    for images, boxes in [
        (one, [green, red]),
        (photo(), np.array([green, red]) / (200, 120, 200, 120)),
        ([one], [[green, red]]),
        (both, [green, red]),
        (iter([photo(), photo([]), photo()]), [[green], [], np.array([red])]),
        (one, table),
        ("photos", named),
        (both, named),
        (None, named.assign(path=both)),
        (stack := np.stack([photo([]), photo()]), model.objects(stack).iloc[2:]),
    ]:
        answers = model.predict(images, boxes=boxes)
        assert answers["label"].to_dict() == {0: GREEN, 1: RED}
        np.testing.assert_allclose(answers[XYXY], [green, red])
    assert model.predict(one, boxes=[]).columns.tolist() == ["path", "label", "probability", *XYXY]

    for images, boxes, cause in [
        (both, [green, red, red], "boxes is for 3 images, but images holds 2"),
        (both, [[green, red]], "boxes is for 1 image, but images holds 2"),
        (one, [[*green, 0.9]], "xmin, ymin, xmax, ymax"),
        (one, [[500, 0, 600, 50]], "Box 0 of image 0: .* lies outside"),
        (one, named, "'turned.png' in boxes is not among the images"),
        (both, table, "no path column"),
        (None, [green], "Give the images"),
    ]:
        with pytest.raises(UserError, match=cause):
            model.predict(images, boxes=boxes)


def test_a_model_of_close_ups_says_so(run, colours, make_run, tmp_path, capsys):
    export = export_run(trained_on_boxes(make_run(tmp_path / "run")), export_to=tmp_path / "out")
    status, _, err = run("photos", model=export)
    assert status == 0
    assert "does not search whole photos" in err
    assert run("photos", model=colours.folder)[2] == run("photos")[2] == ""
    Path("boxes.csv").write_text(HEADER + "photos/squares.png,1,1,9,9")
    assert run("--boxes", "boxes.csv", model=export)[::2] == (0, "")
    for flags in (["--objects"], ["--min-probability", 0.5]):
        status, out, err = run("photos", *flags, model=export)
        assert (status, out) == (2, "")
        assert "reads only close-ups. Train on boxes" in err

    model = scaleproof.load(export)
    model.predict("photos"), model.predict("photos")
    assert capsys.readouterr().err.count("Warning") == 1
    with pytest.raises(UserError, match="needs a model that finds objects"):
        model.objects("photos")
