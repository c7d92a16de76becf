"""The scan's network, its templates, the windows that training draws, and the pooling."""

import numpy as np
import pytest
from scipy.special import softmax

from app.models.backbones.hub import load_preset
from app.models.scan import scan_backbone
from app.training.scan.instances import Bags, drawn_windows
from app.training.scan.pooling import Scored, blend_weights, fitted_pooling
from app.training.scan.templates import Cells, find_templates
from tests.symbols import write_mobilenet


@pytest.mark.parametrize("channels", [3, 1])
def test_the_scans_network_is_the_publishers_on_the_image_that_fixed_its_gates(channels, tmp_path):
    folder, random = str(write_mobilenet(tmp_path)), np.random.default_rng(0)
    image = random.uniform(0, 255, (1, 256, 256, channels)).astype("float32")
    whole, (scale, offset) = load_preset(folder, (256, 256))
    maps = [whole.get_layer(f"blocks_{stage}_0_conv_pw").output for stage in (2, 3)]
    expected = type(whole)(whole.input, maps)(np.float32(image * scale + offset))
    for ours, theirs in zip(scan_backbone(folder, image)(image)[:2], expected, strict=True):
        inner = np.s_[:, 2:-2, 2:-2]  # the two pad with different greys
        np.testing.assert_allclose(ours[inner], theirs[inner], atol=2e-3)


def cells_of(features):
    places = np.ones((*features.shape[:2], 4), "float32")
    return Cells(features.astype("float16"), places, places[..., 0] < 0, None, None)


def test_a_template_is_what_only_its_own_class_shows():
    random, labels = np.random.default_rng(0), np.repeat([0, 1, 2, 3], [12, 12, 12, 2])
    features, patterns = random.normal(size=(38, 120, 48)), 3 * random.normal(size=(5, 48))
    features[:, 0] += 2 * patterns[4]  # more unusual than any object, but in every photo
    for at in np.flatnonzero(labels != 1):
        features[at, random.integers(1, 120)] += patterns[labels[at]]
    templates, margins = find_templates(cells_of(features), labels, 5)
    for label in (0, 2):
        assert templates[label] @ patterns[label] > 0.95 * np.linalg.norm(patterns[label])
    assert margins[1] < margins[[0, 2]].min() / 2
    assert margins[3:].tolist() == [np.inf, np.inf]  # too few photos to tell


@pytest.mark.parametrize("value", [0, 1])
def test_identical_cells_give_finite_templates(value):
    templates, margins = find_templates(cells_of(np.full((8, 99, 6), value)), np.arange(8) % 2, 2)
    assert np.isfinite(templates).all()
    np.testing.assert_allclose(margins, margins[0])


def bags_of(labels, responses):
    return Bags(None, None, np.zeros_like(responses), responses, np.array(labels))


def test_the_first_epoch_takes_the_window_that_the_template_found():
    responses = np.eye(6)[objects := np.array([0, 3, 5, 2])]
    bags = bags_of([0, 1, 1, 2], responses)
    positions, labels = drawn_windows(bags, None, (200, 10), np.random.default_rng(0))
    assert positions.shape == labels.shape == (200, 10)
    photos, windows = np.divmod(positions, 6)
    np.testing.assert_equal(labels[:, :5], 1 + bags.labels[photos[:, :5]])
    assert not labels[:, 5:].any()
    assert ((windows == objects[photos]) == (labels > 0)).mean() > 0.98


def test_later_epochs_follow_the_model_and_take_its_mistakes_as_background():
    bags = bags_of([0] * 9 + [1], np.zeros((10, 4)))
    logits = np.zeros((10, 4, 3)) + np.array([9, 0, 0])
    logits[np.arange(10), 2, 1 + bags.labels] = 18  # the object
    logits[np.arange(10), 3, 2 - bags.labels] = 18  # taken for the other class
    random = np.random.default_rng(0)
    positions, labels = drawn_windows(bags, softmax(logits, -1), (500, 16), random)
    assert np.mean(positions[:, :8] % 4 == 2) > 0.99
    assert np.mean(labels[:, :8] == 2) == pytest.approx(1 / (1 + 9**0.5), abs=0.02)
    is_mistake = positions[:, 8:] % 4 == 3
    assert is_mistake.mean() > 0.9
    assert np.mean(labels[:, 8:][is_mistake] == 0) > 0.99


def pooling_for(shown, labels, margins):
    """`shown` (photos, windows) has each window's class, or -1 for the background."""
    logits = 7 * np.eye(1 + len(margins))[1 + np.array(shown)]
    logits += np.random.default_rng(0).normal(size=logits.shape)
    scores = np.zeros(logits.shape[:2], "float32")
    pooling, scored = fitted_pooling(np.float32(logits), scores, labels, 0.0, np.array(margins))
    np.testing.assert_allclose(
        pooling(np.float32(logits), scores)["logits"], scored.logits, atol=1e-4
    )
    assert scored.accuracy == 1
    return pooling.without_object, pooling.counts


@pytest.mark.parametrize("margins", [(0.5, 0.1, 0.4), (0.1, 0.5, 0.4)])
def test_the_class_without_an_object_is_found_even_against_the_margins(margins):
    labels = np.arange(36) % 3
    shown = [[-1, -1 if label == 1 else label, -1] for label in labels]
    assert pooling_for(shown, labels, margins) == (1, False)


def test_a_rare_class_that_validation_lacks_keeps_its_object():
    labels = np.arange(36) % 2
    shown = [[label, -1] for label in labels]
    assert pooling_for(shown, labels, (np.inf,) * 3) == (None, False)


def test_windows_are_counted_where_the_majority_decides():
    labels = np.arange(60) % 3
    shown = [[label, (label + 1) % 3, label, -1, label] for label in labels]
    _, counts = pooling_for(shown, labels, (0.3, 0.4, 0.5))
    assert counts


def test_the_blend_trusts_the_model_that_knows():
    random, labels = np.random.default_rng(0), np.arange(200) % 4
    knows = Scored(random.normal(size=(200, 4)) + 2 * np.eye(4)[labels], labels)
    guesses = Scored(2 * random.normal(size=(200, 4)), labels)
    first, second = blend_weights(knows, guesses)
    assert first == pytest.approx(2, abs=0.4)  # the log odds of unit Gaussians that lie 2 apart
    assert second < 0.25
    assert blend_weights(guesses, knows) == pytest.approx((second, first), rel=1e-3)
