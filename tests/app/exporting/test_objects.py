"""Exports of a model that finds objects, and the check of their candidates."""

import json
from dataclasses import replace

import numpy as np
import pytest

import scaleproof
from app.exporting.candidates import is_decided_alike, unmatched_share
from app.exporting.comparison import Comparison
from app.exporting.exporter import export_run
from scaleproof.errors import UserError
from scaleproof.inference.exports import CARD_FILE
from scaleproof.inference.onnx_files import load_onnx
from scaleproof.inference.predictor import Predictor
from tests.squares import CANDIDATES, CORNERS, NAMES, photo, square_finder

PHOTOS = np.stack([photo(), photo([])])


def check_objects(outputs, names, kept):
    padding = CANDIDATES - len(kept)
    assert outputs["object_labels"].tolist() == [
        [*names, *[names[0][:0]] * padding],
        [names[0][:0]] * CANDIDATES,
    ]
    boxes = np.zeros((2, CANDIDATES, 4))
    boxes[0, : len(kept)] = np.array(CORNERS)[kept] / (200, 120, 200, 120)
    np.testing.assert_allclose(outputs["object_boxes"], boxes, atol=1e-6)
    probabilities = np.zeros((2, CANDIDATES))
    probabilities[0, : len(kept)] = np.array([250, 200, 150])[kept] / 255
    np.testing.assert_allclose(outputs["object_probabilities"], probabilities, atol=1e-5)


def test_a_saved_model_gives_objects_padded_with_zeros(finder):
    model = Predictor(finder.export_path())
    outputs = model.forward(PHOTOS)
    check_objects(outputs, [NAMES[at].encode() for at in (0, 1, 0)], [0, 1, 2])
    assert outputs["label"].tolist() == [b"=red", b"unknown"]
    assert np.count_nonzero(outputs["candidate_probabilities"]) == 4
    assert model.forward(PHOTOS[:0])["object_labels"].shape == (0, CANDIDATES)
    card = json.loads((model.folder / CARD_FILE).read_text())
    assert card["detection"] == {"threshold": 0.5, "close_up_side": 32, "photo_aspect": 32 / 19}
    assert card["format_version"] == 3, "release 0.7 must refuse it"


@pytest.mark.slow
def test_one_class_is_found_by_onnx_and_by_copies_of_the_files(make_run, tmp_path):
    pytest.importorskip("tf2onnx")
    run = make_run(tmp_path / "run", classes=["red"], model=square_finder(classes=1))
    version = export_run(run, export_to=tmp_path / "models", format="onnx")
    copy = (version / "model.onnx").rename(tmp_path / "copy.onnx")
    check_objects(load_onnx(copy).forward(PHOTOS), ["red", "red"], [0, 2])
    run.stamp(run.model_path)
    for file in (copy, run.model_path.rename(tmp_path / "copy.keras")):
        found = scaleproof.load(file).objects(PHOTOS[0])
        assert found[["label", "xmin"]].to_numpy().tolist() == [["red", 20], ["red", 90]]


def candidates(*rows):
    """From rows of the box's left edge, the class and the probability."""
    left, classes, probabilities = np.array([rows]).transpose(2, 0, 1)
    return {
        "candidate_boxes": left[..., None] + (0, 0, 0.1, 0.1),
        "candidate_classes": classes,
        "candidate_probabilities": probabilities,
    }


def test_candidates_may_swap_places_but_not_change():
    first, second, padding = (0.1, 0, 0.80001), (0.5, 1, 0.8), (0, 0, 0)
    expected = candidates(first, second, padding)
    swapped = candidates(second, first, (0.7, 1, 0))
    assert unmatched_share(expected, swapped, 1e-3) == 0
    assert not is_decided_alike(expected, swapped, 0.5, 1e-3)
    assert is_decided_alike(expected, expected, 0.5, 1e-3)
    assert not is_decided_alike(expected, candidates((0.1, 0, 0.79999)), 0.8, 1e-3)
    for changed in [(0.51, 1, 0.8), (0.5, 0, 0.8), (0.5, 1, 0.7), padding]:
        assert unmatched_share(expected, candidates(first, changed, padding), 1e-3) > 0.3


def test_an_export_whose_boxes_are_wrong_on_whole_photos_is_refused(finder):
    exported = Predictor(finder.export_path())

    def transposed(images):
        outputs = exported.forward(images)
        order = [1, 0, 3, 2] if max(images.shape[1:3]) > 32 else [0, 1, 2, 3]
        return outputs | {"candidate_boxes": outputs["candidate_boxes"][..., order]}

    with pytest.raises(UserError, match="of its candidate objects"):
        Comparison(square_finder(), exported.card).check("copy", transposed)


def test_the_check_needs_no_huge_photos_where_close_ups_are_large(finder, monkeypatch):
    model, shapes = square_finder(), []
    monkeypatch.setattr(type(model), "detection", replace(model.detection, close_up_side=1300))

    def exported(images):
        shapes.append(images.shape[1:3])
        return {name: np.asarray(each) for name, each in model.answers(images).items()}

    Comparison(model, Predictor(finder.export_path()).card).check("copy", exported)
    assert not model.detection.is_close_up(max(shapes[-1]), min(shapes[-1]))
    assert np.prod(shapes[-1]) < 1e6
