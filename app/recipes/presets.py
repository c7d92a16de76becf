"""The named recipes. `docs/recipes.md` gives each one's run time and the accuracy to expect."""

from app.recipes.networks import LeNet5, Sfcnn, Sicnn
from app.recipes.settings import Recipe, Schedule, Sizes

DEFAULT_RECIPE = "sfcnn"

_LENET_SIZES = Sizes(smallest=24, default=32, native_up_to=64, largest=224)
_COLUMN_SIZES = Sizes(smallest=8, default=32, native_up_to=48, largest=96)
_COLUMN_SCHEDULE = Schedule(epochs=8, batch_size=128)
_COLUMN_WIDTHS = (32, 32, 64)

PRESETS = {
    recipe.name: recipe
    for recipe in (
        # Kumar and Sharma 2021
        Recipe("lenet5", LeNet5(), _LENET_SIZES),
        Recipe("sfcnn", Sfcnn(), _LENET_SIZES),
        # Xu, Xiao, Zhang, Yang and Zhang 2014
        Recipe(
            "cnn",
            Sicnn(widths=_COLUMN_WIDTHS, column_sizes=(5,), flip=False),
            _COLUMN_SIZES,
            _COLUMN_SCHEDULE,
        ),
        Recipe("sicnn", Sicnn(widths=_COLUMN_WIDTHS), _COLUMN_SIZES, _COLUMN_SCHEDULE),
    )
}
