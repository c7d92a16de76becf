from dataclasses import replace

import pytest

from app.recipes.lookup import preset
from app.recipes.presets import PHOTOS
from app.runs import Plan
from app.training.head_schedule import with_head_schedule

DEFAULT = Plan(recipe=PHOTOS, typed=("data",))


def chosen(plan, images, classes=10):
    schedule = with_head_schedule(plan, images, classes).recipe.schedule
    return schedule.epochs, schedule.learning_rate


@pytest.mark.parametrize(
    ("images", "classes", "expected"),
    [
        (10, 2, (20, 0.001)),
        (4_000, 10, (20, 0.001)),
        (8_000, 10, (10, 0.002)),
        (1_000_000, 10, (4, 0.003)),
        (40_000, 200, (20, 0.001)),
    ],
)
def test_epochs_fall_only_with_many_images_a_class(images, classes, expected):
    assert chosen(DEFAULT, images, classes) == expected


@pytest.mark.parametrize(
    "plan",
    [
        replace(DEFAULT, typed=None),
        replace(DEFAULT, typed=("epochs",)),
        replace(DEFAULT, typed=("learning_rate",)),
        replace(DEFAULT, recipe=replace(PHOTOS, schedule=replace(PHOTOS.schedule, epochs=10))),
        replace(DEFAULT, recipe=replace(preset("robust"), schedule=PHOTOS.schedule)),
    ],
)
def test_a_chosen_schedule_and_a_whole_networks_are_kept(plan):
    assert with_head_schedule(plan, 100_000, 10).recipe == plan.recipe


def test_going_on_from_a_large_run_with_few_images_restores_the_epochs():
    assert chosen(with_head_schedule(DEFAULT, 100_000, 10), 500) == (20, 0.001)
