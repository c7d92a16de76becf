from dataclasses import replace

import numpy as np
import pytest

from app.models import Task, build_model
from app.recipes import PRESETS, Schedule, preset
from app.recipes.networks import Convnet
from app.recipes.presets import DEFAULT_BACKBONE
from pipelines.settings import Augmentation
from scaleproof.errors import UserError

SMALL = Convnet(widths=(4, 6, 8))


@pytest.mark.parametrize("shape", [(8, 8, 1), (28, 28, 1), (33, 50, 3), (224, 224, 3)])
def test_any_input_ends_in_a_map_that_one_filter_spans(shape):
    model = build_model(SMALL, Task(shape, classes=7))
    (pooling,) = (each for each in model.reader.layers if "global" in each.name)
    assert max(pooling.input.shape[1:3]) <= 7
    probabilities = model(np.full((2, *shape), 200, np.float32))
    assert probabilities.shape == (2, 7)
    np.testing.assert_allclose(np.sum(probabilities, axis=1), 1, rtol=1e-5)


def test_pixels_are_standardised_by_channel_inside_the_model():
    images = np.random.default_rng(0).normal([50, 100, 200], [5, 10, 20], (16, 8, 8, 3))
    task = Task((8, 8, 3), 2, images.mean(axis=0), images.std(axis=(0, 1, 2)))
    model = build_model(SMALL, task)
    scaled = np.asarray(model.reader.layers[1](images))
    np.testing.assert_allclose(scaled.mean(axis=(0, 1, 2)), 0, atol=1e-4)
    np.testing.assert_allclose(scaled.std(axis=(0, 1, 2)), 1, atol=1e-4)


@pytest.mark.parametrize("backbone", [None, DEFAULT_BACKBONE, "resnet_18_imagenet"])
def test_the_rivals_differ_only_in_zooming_and_then_in_scouting(backbone):
    plain, jitter, robust = (preset(name, backbone) for name in ("plain", "jitter", "robust"))
    moves = jitter.augmentation
    assert moves.zoom[0] <= 0.5 < 1.5 <= moves.zoom[1]
    assert Augmentation(moves.mirror, moves.shift, check_mirror=True) == plain.augmentation
    assert replace(jitter, name="plain", augmentation=plain.augmentation) == plain
    assert robust.schedule.epochs <= jitter.schedule.epochs
    schedule = replace(robust.schedule, epochs=jitter.schedule.epochs)
    assert (robust.scan is None) == (backbone is None)
    looking_once = replace(robust, network=robust.network.trunk, schedule=schedule, scan=None)
    assert replace(looking_once, name="jitter") == jitter


@pytest.mark.parametrize("recipe", [PRESETS["plain"], preset("jitter", "resnet_18_imagenet")])
def test_a_batch_too_small_to_normalise_is_refused(recipe):
    with pytest.raises(UserError, match=r"--batch-size must be at least 2 .*, not 1"):
        replace(recipe, schedule=Schedule(batch_size=1))
    with pytest.raises(UserError, match=r"at least 4 .* on 2 devices, not 3"):
        replace(recipe, schedule=Schedule(batch_size=3)).check_batch_size(devices=2)
