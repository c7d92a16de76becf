import numpy as np
import pytest
from scipy.special import softmax

from app.inference.predictor import Predictor
from app.models import logits_of
from app.models.loading import load_trained
from app.training.calibration import temperature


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


@pytest.mark.slow
def test_the_export_answers_at_the_models_temperature(tiny_run, tiny_export, tiny_npz):
    model, images = load_trained(tiny_run.model_path), np.load(tiny_npz)["x_test"][..., None]
    scale = model.get_layer("temperature").scale
    expected = softmax(scale * np.asarray(logits_of(model)(images)), axis=1)
    assert abs(scale - 1) > 0.05
    np.testing.assert_allclose(Predictor(tiny_export).probabilities(images), expected, atol=1e-4)
