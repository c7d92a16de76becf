"""The named recipes. `docs/results.md` gives their run times and the accuracy to expect."""

from dataclasses import replace

from app.recipes.incremental import Refining, Refitting
from app.recipes.networks import (
    Convnet,
    LeNet5,
    MaxoutNet,
    PooledColumns,
    Pretrained,
    Robust,
    Sfcnn,
    Sicnn,
)
from app.recipes.scan import ScanSettings
from app.recipes.settings import Hints, Recipe, Schedule, Sizes
from pipelines.settings import Augmentation

DEFAULT_RECIPE = "sfcnn"

_LENET_SIZES = Sizes(smallest=24, default=32, native_up_to=64, largest=224)
_LENET_SCHEDULE = Schedule(epochs=15, batch_size=64, learning_rate=2e-3, label_smoothing=0.1)
# Of the readings that the paper allows, `benchmarks.sfcnn_readings` found this the most accurate.
_SFCNN_PAPER = Sfcnn(gradient="max", relu=True, pytorch_defaults=True)
_LENET_PAPER_SCHEDULE = Schedule(
    epochs=100,
    batch_size=8,
    optimizer="sgd",
    learning_rate=1e-2,
    weight_decay=1e-4,
    warmup=0.04,
    rate_drops=(0.04, 0.5),
)

_SICNN = Recipe(
    "sicnn",
    # On standardised pixels, response normalisation does little and takes a third of the time.
    Sicnn(widths=(32, 32, 64), response_normalization=False),
    Sizes(smallest=8, default=32, native_up_to=48, largest=96),
    Schedule(epochs=20, weight_decay=0.35, label_smoothing=0.1),
    hints=Hints(bfloat16_on_cpu=True),
)
_SICNN_PAPER = replace(
    _SICNN,
    name="sicnn-paper",
    network=Sicnn(raw_pixels=True),
    schedule=Schedule(
        epochs=280,
        batch_size=128,
        optimizer="sgd",
        learning_rate=1e-3,
        weight_decay=0.004,
        warmup=0,
        rate_drops=(240 / 280, 260 / 280),
    ),
)
_REFITTING_PAPER = Refitting(
    classifier_epochs=28, classifier_optimizer="sgd", classifier_weight_decay=0.004
)

# The whitening matrix grows with the fourth power of the side.
_MAXOUT = Recipe(
    "maxout",
    MaxoutNet(widths=(16, 32, 32), dense_units=100, input_dropout=0.0, dropout=0.1),
    Sizes(smallest=12, default=32, native_up_to=32, largest=48),
    Schedule(epochs=8, label_smoothing=0.1),
    hints=Hints(bfloat16_on_cpu=True),
)
# As in the authors' Pylearn2 configuration for unaugmented CIFAR-10
_MAXOUT_PAPER = replace(
    _MAXOUT,
    name="maxout-paper",
    network=MaxoutNet(initial_range=0.025),  # from 0.005, SGD idles for hundreds of steps
    schedule=Schedule(
        epochs=785,
        batch_size=128,
        optimizer="sgd",
        learning_rate=0.17,
        convolution_rate=0.05,
        weight_decay=0,
        momentum=0.5,
        momentum_rise=(250 / 785, 0.6),
        warmup=0,
        linear_decay=(500 / 785, 0.01),
    ),
)

_PLAIN = Recipe(
    "plain",
    Convnet(),
    Sizes(smallest=8, default=64, native_up_to=64, largest=512),
    Schedule(
        epochs=25,
        batch_size=128,
        optimizer="muon",
        learning_rate=0.015,
        weight_decay=0.06,
        label_smoothing=0.1,
    ),
    Augmentation(mirror=True, shift=0.0625, check_mirror=True),
    Hints(bfloat16_on_cpu=True, smallest_batch=2, suits_photos=True),
)
_JITTER = replace(
    _PLAIN,
    name="jitter",
    augmentation=replace(
        _PLAIN.augmentation,
        zoom=(0.5, 1.5),
        fills=("black", "mirror", "colour", "clutter"),
        off_centre=0.5,
        unzoomed=0.4,
    ),
)
# The scout adds an eighth to each step, so 22 epochs take as long as jitter's 25.
_ROBUST = replace(
    _JITTER,
    name="robust",
    network=Robust(),
    schedule=replace(_JITTER.schedule, epochs=22),
)
# Mirrored edges keep a plain background plain, which --recentre relies on.
_POOLED = replace(
    _PLAIN,
    name="sicnn-pooled",
    network=PooledColumns(),
    augmentation=replace(_PLAIN.augmentation, fills=("mirror",)),
    hints=replace(_PLAIN.hints, suits_photos=False),
)


def _column_family(sicnn: Recipe, refitting: Refitting) -> list[Recipe]:
    """SiCNN, its baseline and its variants, which the paper trains alike."""
    network, suffix = sicnn.network, sicnn.name.removeprefix("sicnn")
    assert isinstance(network, Sicnn)
    return [
        replace(sicnn, name=f"cnn{suffix}", network=network.canonical_column()),
        sicnn,
        replace(sicnn, name=f"sicnn-untied{suffix}", network=replace(network, tied=False)),
        replace(sicnn, name=f"sicnn-inc1{suffix}", incremental=Refining()),
        replace(sicnn, name=f"sicnn-inc2{suffix}", incremental=refitting),
    ]


def _maxout_family(maxout: Recipe) -> list[Recipe]:
    assert isinstance(maxout.network, MaxoutNet)
    name = maxout.name.replace("maxout", "maxout-sicnn")
    return [maxout, replace(maxout, name=name, network=replace(maxout.network, flip=True))]


PRESETS = {
    recipe.name: recipe
    for recipe in (
        # Kumar and Sharma 2021
        Recipe("lenet5", LeNet5(), _LENET_SIZES, _LENET_SCHEDULE),
        Recipe("sfcnn", Sfcnn(), _LENET_SIZES, _LENET_SCHEDULE),
        Recipe("lenet5-paper", LeNet5(pytorch_defaults=True), _LENET_SIZES, _LENET_PAPER_SCHEDULE),
        Recipe("sfcnn-paper", _SFCNN_PAPER, _LENET_SIZES, _LENET_PAPER_SCHEDULE),
        # Xu, Xiao, Zhang, Yang and Zhang 2014
        *_column_family(_SICNN, Refitting()),
        *_maxout_family(_MAXOUT),
        *_column_family(_SICNN_PAPER, _REFITTING_PAPER),
        *_maxout_family(_MAXOUT_PAPER),
        _POOLED,
        # What a practitioner would try first
        _PLAIN,
        _JITTER,
        _ROBUST,
    )
}

DEFAULT_BACKBONE = "hf://facebook/dinov2-small"

_FROZEN = Pretrained(
    backbone=DEFAULT_BACKBONE,
    fine_tune=0.0,
    pooling="attention",
    class_map=True,
    dropout=0.5,
    store_features=True,
    linear_readers=True,
)
_ON_FEATURES = Robust(
    trunk=_FROZEN,
    scout="features",
    scout_widths=(64,),
    column_zooms=(1.0,),
    scout_images=None,
    skip_second_look=True,
)
PHOTOS = Recipe(
    "robust",
    _ON_FEATURES,
    Sizes(smallest=16, default=168, native_up_to=0, largest=518),
    Schedule(
        epochs=20,
        batch_size=32,
        learning_rate=1e-3,
        warmup=0.1,
        backbone_rate=0.02,  # for --fine-tune: at the full rate, a transformer forgets
        label_smoothing=0.1,
    ),
    Augmentation(
        mirror=True,
        check_mirror=True,
        shift=0.0625,
        zoom=(0.35, 1.5),
        fills=("black", "mirror", "colour", "clutter"),
        off_centre=0.5,
        unzoomed=0.0,  # the first stored view is the unchanged image
    ),
    _PLAIN.hints,
    scan=ScanSettings(),
    known_rate=0.98,
)
"""The default for photos: `scaleproof train --data photos/`. See `docs/backbones.md`."""

_FINE_TUNED = replace(
    PHOTOS,
    network=replace(_ON_FEATURES, trunk=replace(_FROZEN, fine_tune=0.25)),
    sizes=replace(PHOTOS.sizes, default=224, native_up_to=224),
    schedule=replace(PHOTOS.schedule, epochs=12),
    augmentation=_JITTER.augmentation,
)
BY_FAMILY = {
    "dinov2": PHOTOS,
    "mobilenetv3": replace(
        PHOTOS,
        sizes=replace(PHOTOS.sizes, default=224),
        schedule=replace(PHOTOS.schedule, backbone_rate=1.0),
    ),
    "transformer": _FINE_TUNED,
    "other": replace(_FINE_TUNED, schedule=replace(_FINE_TUNED.schedule, backbone_rate=1.0)),
}
"""`robust` on each family of backbones."""
