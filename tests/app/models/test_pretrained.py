import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import layers

from app import train
from app.models import Task, build_model
from app.recipes import preset
from app.recipes.networks import Pretrained
from app.runs import Run
from scaleproof.errors import UserError
from scaleproof.inference.predictor import Predictor
from tests.parts import stacked_classifier

pytestmark = pytest.mark.usefixtures("undrawn_plots")
IMAGES = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3)).astype(np.float32)


def extractor(shape=(None, None, 3)):
    """Four convolutions, from images to a map of 8 features."""
    keras.utils.set_random_seed(0)
    x = images = keras.Input(shape)
    for number, filters in enumerate((4, 4, 6, 8)):
        x = layers.Conv2D(filters, 3, 1 + number % 2, padding="same", name=f"conv{number}")(x)
        x = layers.ReLU()(layers.BatchNormalization()(x))
    return keras.Model(images, x)


def stacked(*parts, shape=(16, 16, 3)):
    return keras.Sequential([keras.Input(shape), *parts])


@pytest.fixture
def built_on(tmp_path):
    def build(backbone, shape=(16, 16, 3), **settings):
        backbone.save(tmp_path / "theirs.keras")
        network = Pretrained(backbone=str(tmp_path / "theirs.keras"), **settings)
        return build_model(network, Task(shape, classes=3))

    return build


def pooled_features(model, images):
    """What the backbone hands to the new classifier, before that is normalised."""
    return np.asarray(model.reader(images))


def mean_features(backbone, images):
    return np.mean(backbone(images), axis=(1, 2))


HEADS = {
    "none": lambda: [],
    "pooling": lambda: [layers.GlobalAveragePooling2D()],
    "tokens": lambda: [layers.Reshape((16, 8))],
    "logits": lambda: [layers.GlobalAveragePooling2D(), layers.Dropout(0.5), layers.Dense(9)],
    "sigmoid": lambda: [layers.GlobalAveragePooling2D(), layers.Dense(1, "sigmoid")],
    "softmax layer": lambda: [layers.GlobalAveragePooling2D(), layers.Dense(9), layers.Softmax()],
    "convolution": lambda: [
        layers.GlobalAveragePooling2D(keepdims=True),
        layers.Conv2D(9, 1),
        layers.Flatten(),
        layers.Activation("softmax"),
    ],
    "nested": lambda: [
        layers.GlobalAveragePooling2D(),
        keras.Sequential([layers.Dense(9, "softmax")]),
    ],
}


@pytest.mark.parametrize("head", HEADS)
def test_the_features_are_those_under_the_class_scores(built_on, head):
    backbone = extractor()
    model = built_on(stacked(backbone, *HEADS[head]()))
    expected = mean_features(backbone, IMAGES)
    np.testing.assert_allclose(pooled_features(model, IMAGES), expected, rtol=1e-4, atol=1e-5)


def test_a_classifier_wrapped_in_its_own_preprocessing_loses_only_its_head(built_on):
    backbone = extractor()
    model = built_on(stacked(layers.Rescaling(1 / 255), stacked(backbone, *HEADS["logits"]())))
    expected = mean_features(backbone, IMAGES / 255)
    np.testing.assert_allclose(pooled_features(model, IMAGES), expected, atol=1e-6)


def test_a_runs_model_loses_its_head_and_no_layer_of_its_reader(built_on):
    ours = stacked_classifier((16, 16, 3), layers.Flatten(), layers.Dense(5), layers.Dense(2))
    np.testing.assert_array_equal(pooled_features(built_on(ours), IMAGES), ours.reader(IMAGES))


def test_a_hidden_dense_layer_at_the_end_is_kept(built_on):
    theirs = stacked(extractor(), layers.Flatten(), layers.Dense(5, "relu"))
    np.testing.assert_allclose(pooled_features(built_on(theirs), IMAGES), theirs(IMAGES), atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"pixel_range": (-1, 1)}, IMAGES / 127.5 - 1),
        (
            {"pixel_range": (0, 1), "pixel_mean": (0.4, 0.5, 0.6), "pixel_std": (0.2,)},
            (IMAGES / 255 - [0.4, 0.5, 0.6]) / 0.2,
        ),
    ],
)
def test_the_backbones_pixel_range_goes_inside_the_model(built_on, settings, expected):
    backbone = extractor()
    features = pooled_features(built_on(backbone, **settings), IMAGES)
    np.testing.assert_allclose(features, mean_features(backbone, expected), atol=1e-5)


def test_augmentation_that_a_backbone_forces_stays_out_of_predictions(built_on, tmp_path):
    images, backbone = keras.Input((16, 16, 3)), extractor()
    augmented = keras.Sequential([layers.RandomBrightness(0.9)])(images, training=True)
    built_on(keras.Model(images, backbone(augmented))).save(tmp_path / "ours.keras")
    ours = keras.saving.load_model(tmp_path / "ours.keras")
    features = ours.reader(IMAGES, training=False)
    np.testing.assert_allclose(features, mean_features(backbone, IMAGES), atol=1e-4)


def test_grey_and_colour_meet_either_way(built_on):
    colour, grey = extractor(), extractor((None, None, 1))
    luma = IMAGES @ np.float32([[0.299], [0.587], [0.114]])
    on_grey_data = pooled_features(built_on(colour, (16, 16, 1)), luma)
    np.testing.assert_allclose(on_grey_data, mean_features(colour, luma.repeat(3, -1)), atol=1e-3)
    on_colour_data = pooled_features(built_on(grey), IMAGES)
    np.testing.assert_allclose(on_colour_data, mean_features(grey, luma), atol=1e-3)


def test_a_backbone_of_fixed_size_gets_images_shrunk_without_aliasing(built_on):
    backbone = extractor((4, 4, 3))
    shrunk = IMAGES.reshape(4, 4, 4, 4, 4, 3).mean(axis=(2, 4))
    features = pooled_features(built_on(backbone), IMAGES)
    np.testing.assert_allclose(features, mean_features(backbone, shrunk), atol=1e-3)


@pytest.mark.parametrize(("share", "trained"), [(0, []), (0.25, [3]), (1, [0, 1, 2, 3])])
def test_only_the_last_layers_train_and_never_batch_normalisation(built_on, share, trained):
    backbone = extractor()
    backbone.trainable = False
    model = built_on(stacked(backbone), fine_tune=share)
    owners = [weight.path.split("/")[-2] for weight in model.trainable_weights]
    assert owners[::2] == owners[1::2] == [*(f"conv{number}" for number in trained), "logits"]
    before = model.reader.get_layer("backbone").get_weights()
    model(IMAGES, training=True)
    np.testing.assert_equal(model.reader.get_layer("backbone").get_weights(), before)


def test_the_backbone_follows_mixed_precision(tmp_path):
    extractor().save(tmp_path / "theirs.keras")
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        model = build_model(Pretrained(backbone=str(tmp_path / "theirs.keras")), Task((8, 8, 3), 2))
    finally:
        keras.config.set_dtype_policy("float32")
    convolution = model.reader.get_layer("backbone").get_layer("conv0")
    assert (convolution.compute_dtype, convolution.kernel.dtype) == ("bfloat16", "float32")


def two_outputs():
    backbone = extractor()
    return keras.Model(backbone.input, [backbone.output, backbone.layers[1].output])


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        (lambda: stacked(layers.Lambda(lambda x: x / 255), extractor()), "Python code"),
        (lambda: stacked(layers.Dense(3), shape=(20,)), r"takes shape \(None, 20\)"),
        (two_outputs, "one input and one output"),
    ],
)
def test_unfit_models_are_refused_with_the_cause(built_on, backbone, message):
    with pytest.raises(UserError, match=message):
        built_on(backbone())


@pytest.mark.parametrize(
    ("recipe", "backbone", "message"),
    [
        ("sfcnn", "hf://timm/resnet18.a1_in1k", "--recipe plain or --recipe jitter"),
        ("jitter", "gone.keras", "is missing"),
        ("jitter", "gone.h5", "is missing"),
        ("jitter", "timm/resnet18.a1_in1k", "hf://"),
        ("jitter", __file__, "neither a .keras file nor"),
    ],
)
def test_a_wrong_backbone_is_refused_before_anything_loads(recipe, backbone, message):
    with pytest.raises(UserError, match=message):
        preset(recipe, backbone)


def test_a_backbone_changes_the_defaults_and_flags_still_win():
    flags = ["--recipe", "jitter", "--backbone", "resnet_18_imagenet", "--epochs", "2"]
    recipe, scratch = train.parse_flags(flags).plan.recipe, preset("jitter")
    assert (recipe.network.backbone, recipe.schedule.epochs) == ("resnet_18_imagenet", 2)
    assert recipe.schedule.learning_rate < scratch.schedule.learning_rate
    assert recipe.sizes.default > scratch.sizes.default
    assert recipe.augmentation == scratch.augmentation


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn_plots")
def test_training_tunes_a_users_file_and_its_export_stands_alone(tiny_npz, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    theirs = stacked(extractor(), layers.Flatten(), layers.Dense(9), shape=(28, 28, 3))
    theirs.layers[0].trainable = False
    theirs.save("theirs.keras")
    flags = "--recipe plain --backbone theirs.keras --pixel-range -1 1 --fine-tune 0.75 --out run"
    schedule = "--epochs 3 --batch-size 12 --learning-rate 0.01"
    train.main(["--data", str(tiny_npz), *flags.split(), *schedule.split()])
    (tmp_path / "theirs.keras").unlink()

    run = Run.open(tmp_path / "run")
    trained = keras.saving.load_model(run.model_path).reader.get_layer("backbone").layers[1]
    for name, frozen in (("conv0", True), ("conv1", False)):
        kernels = (model.get_layer(name).kernel.numpy() for model in (trained, theirs.layers[0]))
        assert np.array_equal(*kernels) == frozen
    data = np.load(tiny_npz)
    answers = Predictor.open(run.folder).probabilities(data["x_test"][..., None]).argmax(axis=1)
    assert np.mean(answers == data["y_test"]) > 0.8


@pytest.fixture(scope="module")
def local_preset(tmp_path_factory):
    import keras_hub

    folder = tmp_path_factory.mktemp("preset")
    backbone = keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    backbone.save_to_preset(folder)
    converter = keras_hub.layers.ResNetImageConverter(scale=[0.01, 0.02, 0.03], offset=-1.0)
    converter.save_to_preset(folder)
    return folder, backbone, converter


@pytest.mark.slow
def test_a_preset_keeps_its_features_and_sheds_kerashub(local_preset, tmp_path):
    folder, backbone, converter = local_preset
    images = IMAGES.repeat(4, axis=1).repeat(4, axis=2)
    model = build_model(Pretrained(backbone=str(folder)), Task((64, 64, 3), 3))
    expected = mean_features(backbone, converter(images))
    np.testing.assert_allclose(pooled_features(model, images), expected, atol=1e-5)

    model.save(tmp_path / "model.keras")
    script = "import sys; sys.modules['keras_hub'] = None; import keras, app.layers; "
    script += "keras.saving.load_model('model.keras')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_a_transformer_from_kerashub_can_be_loaded_again(built_on, tmp_path):
    import keras_hub

    backbone = keras_hub.models.ViTBackbone((16, 16, 3), (8, 8), 1, 2, 8, 16)
    built_on(backbone).save(tmp_path / "model.keras")
    features = pooled_features(keras.saving.load_model(tmp_path / "model.keras"), IMAGES)
    np.testing.assert_allclose(features, np.mean(backbone(IMAGES), axis=1), atol=1e-4)


@pytest.mark.slow
def test_a_fetched_preset_is_built_again_without_its_source(local_preset, tmp_path, monkeypatch):
    # KerasHub fetches file:// addresses as it does those of cloud storage.
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    source = shutil.copytree(local_preset[0], tmp_path / "published")
    network, task = preset("plain", source.as_uri()).network, Task((16, 16, 3), 3)
    first = pooled_features(build_model(network, task), IMAGES)
    shutil.rmtree(source)
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    np.testing.assert_array_equal(pooled_features(build_model(network, task), IMAGES), first)
