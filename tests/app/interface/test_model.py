"""`scaleproof.load(...).predict(...)`."""

import json
import logging
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image
from scipy.special import softmax

import scaleproof
from app import predict
from app.exporting.exporter import export_run
from app.runs import Run
from scaleproof import UserError
from scaleproof.inference.classifier import Classifier
from scaleproof.interface.model import Model


@pytest.fixture(scope="module")
def model(colours):
    return scaleproof.load(colours.export_path())


@pytest.fixture
def photos(tmp_path, picture):
    """More than one batch."""
    (folder := tmp_path / "photos").mkdir()
    for seed in range(130):
        Image.fromarray(picture(seed, 10 + seed % 9, 16)).save(folder / f"{seed:03}.png")
    return folder


def assert_same(answers, expected):
    assert answers["label"].tolist() == list(expected["label"])
    np.testing.assert_allclose(answers["probability"], expected["probability"], atol=1e-5)


def test_a_run_and_an_export_answer_as_the_command_does(colours, model, photos, capsys, tmp_path):
    predict.main([str(colours.folder), str(photos), "--json", "--top-k", "2"])
    printed = pd.DataFrame(json.loads(capsys.readouterr().out))
    unexported = shutil.copytree(colours.folder, tmp_path / "run")
    (unexported / "export.json").unlink()
    for each in (model, scaleproof.load(str(unexported))):
        answers = each.predict(photos, top_k=2)
        assert_same(answers, printed)
        assert answers["path"].tolist() == printed["path"].tolist()
        assert answers.index.tolist() == np.repeat(range(130), 2).tolist()


@pytest.mark.slow
def test_an_onnx_export_answers_as_its_run_does(colours, model, photos, tmp_path):
    pytest.importorskip("tf2onnx")
    run = Run(shutil.copytree(colours.folder, tmp_path / "run"))
    version = export_run(run, export_to=tmp_path / "models", format="onnx")
    alone = shutil.copy(version / "model.onnx", tmp_path / "alone.onnx")
    expected = model.predict(photos, top_k=2)
    for path in (version / "model.onnx", alone):
        answers = scaleproof.load(path).predict(photos, top_k=2)
        pd.testing.assert_frame_equal(answers, expected, atol=1e-5)


def test_a_picture_whose_file_is_closed_is_named(model, picture, tmp_path):
    Image.fromarray(picture(0)).save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as unread:
        pass
    with pytest.raises(UserError, match=r"image 0: .*closed"):
        model.predict(unread)


def test_every_form_of_an_image_gets_its_files_answer(model, picture, tmp_path):
    pixels, path = picture(3, 30, 50), tmp_path / "turned.png"
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(pixels)).save(path, exif=exif)
    opaque = np.dstack([pixels, np.full((30, 50), 255, np.uint8)])
    with Image.open(path) as turned:
        forms = [path, str(path), path.read_bytes(), turned, Image.fromarray(pixels), pixels]
        forms += [opaque, pixels / 255, pixels.astype(np.float32), pixels.astype(np.uint16) * 257]
        forms += [pixels.transpose(2, 0, 1), keras.ops.convert_to_tensor(pixels)]
        answers = model.predict(forms)
        alone = pd.concat([model.predict(form) for form in forms])
    assert_same(answers, answers.iloc[[0] * len(forms)])
    assert_same(alone, answers)
    assert answers["path"].notna().tolist() == [True, True] + [False] * 10
    assert model.predict(np.rot90(pixels))["probability"][0] != answers["probability"][0]


def test_an_array_may_be_a_batch_with_one_range(model, picture):
    batch = np.stack([picture(1), picture(2), picture(3) // 255, picture(4) // 40])
    assert_same(model.predict(batch.astype(np.float32)), model.predict(list(batch)))
    assert_same(model.predict(batch[..., 0]), model.predict(list(batch[..., :1])))
    assert model.predict([]).columns.tolist() == ["path", "label", "probability"]
    assert model.predict(batch[:0]).empty


def test_a_generators_images_are_not_kept(model, picture):
    alive = []

    def frames():
        for seed in range(20):
            assert sum(each() is not None for each in alive) <= 2
            alive.append(weakref.ref(frame := picture(seed, 40, 40).copy()))
            yield frame

    assert len(model.predict(frames())) == 20


def test_a_generator_may_reuse_its_buffer(model, picture):
    def frames(buffer):
        for seed in range(5):
            buffer[:] = picture(seed)
            yield buffer

    expected = model.predict([picture(seed) for seed in range(5)])
    assert_same(model.predict(frames(picture(0).copy())), expected)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("gone.jpg", "gone.jpg: No such file"),
        (b"text", "image 1: it is damaged"),
        (None, "image 1: it is a NoneType"),
        (np.zeros((9, 9, 9)), r"its shape is \(9, 9, 9\)"),
        (np.linspace(-2, 2, 81).reshape(9, 9), "from -2 to 2"),
        (np.full((9, 9), np.nan), "from nan"),
        (Image.new("RGB", (0, 0)), "empty"),
        (Image.new("RGB", (5, 0)), "empty"),
    ],
)
def test_a_bad_image_is_named_and_shifts_no_answer(bad, message, model, picture, capsys):
    images = [picture(0), bad, picture(2)]
    with pytest.raises(UserError, match=message):
        model.predict(images)
    answers = model.predict(images, skip_unreadable=True)
    assert answers.index.tolist() == [0, 2]
    assert_same(answers, model.predict(images[::2]))
    assert "Cannot classify" in capsys.readouterr().err


WHITE_INK = np.dstack([np.full((8, 8), 255)] * 3 + [np.eye(8) * 255]).astype(np.uint8)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [(WHITE_INK, "transparency"), (np.eye(8, dtype=np.uint16) * 4095, r"4,095 \(12 bits\)")],
)
def test_a_picture_lost_to_the_way_it_was_saved_fails_in_every_form(model, tmp_path, pixels, cause):
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    with Image.open(path) as unread:
        forms = [path, tmp_path, path.read_bytes(), unread, Image.fromarray(pixels), pixels]
        for form in (*forms, np.stack([np.atleast_3d(pixels)] * 5), iter([pixels] * 2)):
            with pytest.raises(UserError, match=cause):
                model.predict(form)


def test_blank_images_are_named(model, picture, capsys):
    assert len(model.predict([picture(0), np.zeros((8, 8)), WHITE_INK, picture(1)])) == 4
    assert "nothing for 2 blank images: 'image 1', 'image 2'" in capsys.readouterr().err


def test_files_that_are_not_images_are_counted(model, picture, tmp_path, capsys):
    for name in ("a.PDF", "README", ".DS_Store"):
        (tmp_path / name).write_text("a stub")
    with pytest.raises(UserError, match="no images or videos among its 2 files"):
        model.predict(tmp_path)
    Image.fromarray(picture(0)).save(tmp_path / "a.png")
    assert len(model.predict(tmp_path)) == 1
    err = capsys.readouterr().err
    assert "2 files in no supported image or video format (1 with no suffix, 1 .pdf)" in err


def test_further_outputs_become_columns():
    def forward(images):
        colour = images.mean((1, 2))
        return {"probabilities": softmax(colour, 1), "red": colour[:, 0], "colour": colour}

    model = Model(Classifier("colours", forward, ("r", "g", "b"), (4, 4, 3)))
    answers = model.predict([Image.new("RGB", (4, 4), (red, 2, 3)) for red in (8, 9)], top_k=2)
    assert answers["red"].tolist() == [8, 8, 9, 9]
    assert answers["colour"].iloc[-1] == [9, 2, 3]


def test_keywords_describe_a_model_from_elsewhere(colour_model, colours, tmp_path):
    colour_model(gain=1).save(path := tmp_path / "theirs.keras")
    model = scaleproof.load(path, pixel_range=(0, 1), class_order=["blue", "green", "red"])
    answers = model.predict(Image.new("RGB", (20, 30), "red"))
    assert_same(answers, {"label": ["red"], "probability": [np.e / (np.e + 2)]})
    with pytest.raises(UserError, match="Give pixel_range"):
        scaleproof.load(path)
    with pytest.raises(UserError, match="3 outputs"):
        scaleproof.load(path, pixel_range=(0, 1), class_order=["blue", "green"])
    with pytest.raises(UserError, match="knows its own"):
        scaleproof.load(colours.folder, pixel_range=(0, 1))
    with pytest.raises(UserError, match="does not exist"):
        scaleproof.load(tmp_path / "gone")


def test_threads_share_a_model_and_leave_the_log_as_it_was(model, picture):
    images, handlers = (
        [picture(seed) for seed in range(40)],
        logging.getLogger("scaleproof").handlers,
    )
    with ThreadPoolExecutor(8) as pool:
        assert_same(pd.concat(pool.map(model.predict, images)), model.predict(images))
    assert logging.getLogger("scaleproof").handlers is handlers
