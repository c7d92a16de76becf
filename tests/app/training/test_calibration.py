import numpy as np
import pytest
from scipy.special import softmax

from app.models.loading import load_trained
from app.training.calibration import scale_line, temperature
from scaleproof.inference.predictor import Predictor


@pytest.mark.parametrize("truth", [0.4, 1.0, 3.0])
def test_the_temperature_that_made_the_labels_is_found(truth):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (5000, 6))
    labels = (logits / truth + random.gumbel(size=logits.shape)).argmax(1)
    assert temperature(logits, labels) == pytest.approx(truth, rel=0.06)


def test_a_few_right_answers_do_not_make_a_model_certain():
    logits = np.tile([2.0, 0.0], (9, 1))
    assert softmax(logits[0] / temperature(logits, np.zeros(9, int)))[0] == pytest.approx(
        0.95, abs=1e-3
    )


SCALES = np.repeat([1.5, 1, 0.7, 0.5, 0.35, 0.25], 200)


def test_a_scout_that_reads_middling_sizes_is_stretched_to_the_truth():
    read = 0.9 * np.minimum(SCALES, 1.1) ** 0.75 * np.random.default_rng(0).lognormal(0, 0.2, 1200)
    power, unit = scale_line(read, SCALES)
    medians = np.median(((read / unit) ** power).reshape(6, -1), axis=1)
    np.testing.assert_allclose(medians[1:], SCALES[200::200], rtol=0.05)


def test_a_blind_scout_or_a_few_objects_are_not_trusted():
    assert scale_line(np.full(1200, 0.6), SCALES)[0] == pytest.approx(1.5)
    assert scale_line(SCALES[::40] ** 0.7, SCALES[::40]) == (1, 1)


@pytest.mark.slow
def test_the_export_answers_at_the_models_temperature(tiny_run, tiny_export, tiny_npz):
    model, images = load_trained(tiny_run.model_path), np.load(tiny_npz)["x_test"][..., None]
    logits = np.asarray(model.head.classifier(model.reader(images)))
    expected = softmax(logits / model.head.temperature, axis=1)
    assert abs(model.head.temperature - 1) > 0.05
    np.testing.assert_allclose(Predictor(tiny_export).probabilities(images), expected, atol=1e-4)
