"""The named recipes. `docs/recipes.md` gives each one's run time and the accuracy to expect."""

from dataclasses import replace

from app.recipes.networks import Convnet, LeNet5, Pretrained, Sfcnn, Sicnn
from app.recipes.settings import Hints, Recipe, Schedule, Sizes
from pipelines.settings import Augmentation

DEFAULT_RECIPE = "sfcnn"

_LENET_SIZES = Sizes(smallest=24, default=32, native_up_to=64, largest=224)
_LENET_SCHEDULE = Schedule(epochs=15, batch_size=64, learning_rate=2e-3, label_smoothing=0.1)
_COLUMN_SIZES = Sizes(smallest=8, default=32, native_up_to=48, largest=96)
_COLUMN_SCHEDULE = Schedule(epochs=8, batch_size=128)
_COLUMN_WIDTHS = (32, 32, 64)
_COLUMN_HINTS = Hints(bfloat16_on_cpu=True)

_PLAIN = Recipe(
    "plain",
    Convnet(),
    Sizes(smallest=8, default=64, native_up_to=64, largest=512),
    Schedule(epochs=20, batch_size=64, learning_rate=5e-3, warmup=0.15, label_smoothing=0.1),
    Augmentation(mirror=True, shift=0.0625),
    Hints(bfloat16_on_cpu=True, smallest_batch=2, suits_photos=True),
)
_JITTER = replace(_PLAIN, name="jitter", augmentation=replace(_PLAIN.augmentation, zoom=(0.5, 1.5)))

PRESETS = {
    recipe.name: recipe
    for recipe in (
        # Kumar and Sharma 2021
        Recipe("lenet5", LeNet5(), _LENET_SIZES, _LENET_SCHEDULE),
        Recipe("sfcnn", Sfcnn(), _LENET_SIZES, _LENET_SCHEDULE),
        # Xu, Xiao, Zhang, Yang and Zhang 2014
        Recipe(
            "cnn",
            Sicnn(widths=_COLUMN_WIDTHS, column_sizes=(5,), flip=False),
            _COLUMN_SIZES,
            _COLUMN_SCHEDULE,
            hints=_COLUMN_HINTS,
        ),
        Recipe(
            "sicnn",
            Sicnn(widths=_COLUMN_WIDTHS),
            _COLUMN_SIZES,
            _COLUMN_SCHEDULE,
            hints=_COLUMN_HINTS,
        ),
        # What a practitioner would try first
        _PLAIN,
        _JITTER,
    )
}

BACKBONE_PRESETS = {
    recipe.name: replace(
        recipe,
        network=Pretrained(),
        sizes=Sizes(smallest=16, default=224, native_up_to=224, largest=512),
        schedule=Schedule(
            epochs=12, batch_size=32, learning_rate=1e-3, warmup=0.1, label_smoothing=0.1
        ),
    )
    for recipe in (_PLAIN, _JITTER)
}
"""What a recipe's name stands for once `--backbone` is given."""
