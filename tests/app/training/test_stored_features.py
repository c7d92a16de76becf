"""What is computed, and what is found in the store, as a collection changes."""

import shutil
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from app import train
from app.training import new_model
from app.training.building import decided
from app.training.feature_pass import FeaturePass
from app.training.rows import RowFormat, Rows
from app.training.stored_features import StoredFeatures
from app.training.stored_views import training_views
from app.workflow import prepare_data
from pipelines.augment.transforms import augment_batch
from pipelines.records.batches import ordered_batches


def save_photo(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (30, 40, 3), np.uint8)).save(path)


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setenv("SCALEPROOF_CACHE", str(tmp_path / "cache"))
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(4, 4, 4)]
    keras.Sequential([keras.Input((None, None, 3)), *layers]).save(tmp_path / "backbone.keras")
    for seed in range(48):
        split = "train" if seed < 40 else ("val", "test")[seed // 2 % 2]
        save_photo(tmp_path / "photos" / split / "ab"[seed % 2] / f"{seed}.png", seed)
    return tmp_path / "photos"


@pytest.fixture
def computed(monkeypatch):
    """The name of each view's photo, as it is computed."""
    names, entries = [], FeaturePass.entries

    def noting(work, chunk):
        names.extend(work.records.rows["source"].iloc[chunk.positions])
        return entries(work, chunk)

    monkeypatch.setattr(FeaturePass, "entries", noting)
    return names


def stored(photos, flags="", **settings):
    flags = f"--fine-tune 0 --image-size 16 --mirror {flags}".split()
    backbone = ["--backbone", str(photos.with_name("backbone.keras"))]
    plan = train.parse_flags([*flags, "--data", str(photos), *backbone]).plan
    data = prepare_data(plan.recipe, replace(plan.data, **settings))
    recipe = decided(plan.recipe, data)
    return StoredFeatures(new_model(recipe, data).reader, recipe, data, 8, 0), recipe, data


def whole(rows):
    return next(rows.in_order(rows.count))


def test_only_new_photos_are_computed_and_the_result_is_that_of_an_empty_cache(photos, computed):
    _ = stored(photos)[0].views
    assert len(computed) == 3 * 40
    (photos / "train/a/0.png").rename(photos / "train/b/relabelled.png")
    computed.clear()
    _ = stored(photos, split_seed=1)[0].views
    assert not computed

    (photos / "train/a/2.png").unlink()
    save_photo(photos / "train/a/new.png", 100)
    features, _, data = stored(photos)
    grown = [*map(whole, features.views)]
    assert computed.count("train/a/new.png") == 3
    assert len(set(computed)) <= 3  # and the two photos whose backdrop has changed
    for view in grown:
        np.testing.assert_array_equal(view["label"], data.shuffled_train["label"])
    shutil.rmtree(photos.with_name("cache") / "features")
    np.testing.assert_equal([*map(whole, stored(photos)[0].views)], grown)
    assert len({view["image"].tobytes() for view in grown}) == 3


def test_another_reader_or_augmentation_computes_only_what_it_changes(photos, computed):
    flags = ("--views 2", "--views 2 --shift 0.2", "--views 2 --pixel-range 0 1", "--views 3")
    for own, count in zip(flags, (80, 40, 80, 40), strict=True):
        computed.clear()
        _ = stored(photos, own)[0].views
        assert len(computed) == count


def test_a_backbone_that_differs_only_outside_its_weights_gets_its_own_features(photos, computed):
    weights = keras.saving.load_model(file := photos.with_name("backbone.keras")).get_weights()

    def views_computed(scale, activation, offset):
        pixels, convolution = keras.Input((None, None, 3)), keras.layers.Conv2D(4, 4, 4)
        x = convolution(keras.layers.Rescaling(scale)(pixels) - offset)
        convolution.set_weights(weights)
        keras.Model(pixels, keras.layers.Activation(activation)(x)).save(file)
        computed.clear()
        _ = stored(photos, "--views 1 --pixel-range 0 255")[0].views
        return len(computed)

    first = (1 / 255, "relu", 0.5)
    changes = [first, (1 / 128, "relu", 0.5), (1 / 255, "tanh", 0.5), (1 / 255, "relu", 1.0), first]
    assert [views_computed(*each) for each in changes] == [40, 40, 40, 40, 0]


def test_features_that_are_deleted_during_the_pass_are_not_trained_on(photos, monkeypatch):
    entries, chunks = FeaturePass.entries, []

    def deleting(work, chunk):
        if chunks:
            shutil.rmtree(photos.with_name("cache") / "features")
        chunks.append(chunk)
        return entries(work, chunk)

    monkeypatch.setattr(FeaturePass, "entries", deleting)
    monkeypatch.setattr("app.training.feature_pass._LARGEST_CHUNK", 32)
    with pytest.raises(OSError, match="deleted from the cache"):
        whole(stored(photos, "--views 1")[0].views[0])


def test_a_run_of_an_earlier_format_gets_the_views_that_it_began_with(photos):
    features, recipe, data = stored(photos, "--views 2", reading_version=4)
    expected = [
        features.encode(augment_batch(batch, (16, 16), recipe.augmentation, [1, at])["image"])
        for at, batch in enumerate(ordered_batches(data.train, 16))
    ]
    found = whole(features.views[1])["image"].astype("float32")
    np.testing.assert_allclose(found, np.concatenate(expected), rtol=0.01, atol=1e-3)


def test_a_large_collection_augments_a_sample_of_every_class(photos, monkeypatch):
    monkeypatch.setattr("app.training.stored_views._AUGMENTED", (4, 1 / 4))
    _, recipe, data = stored(photos)
    plain, augmented, *_ = training_views(recipe, data)
    labels = data.shuffled_train["label"].to_numpy()
    assert (len(set(plain.keys)), len(set(augmented.keys))) == (40, 10)
    np.testing.assert_array_equal(labels[augmented.positions], labels)


def test_a_few_second_looks_replace_only_their_own_images(photos):
    features, _, data = stored(photos, "--views 1")
    first = whole(features.views[0])
    batches = [{"image": np.full_like(first["image"][:8], 99), "label": first["label"][:8]}]
    closer = Rows.temporary(features.format, 8, batches, tf.identity, "Second looks")
    epoch = [*features.epoch(0, closer).unbatch().as_numpy_iterator()]
    labels = [each["label"] for each in epoch if each["image"].max() == 99]
    assert (len(epoch), sorted(labels)) == (40, sorted(data.shuffled_train["label"][:8]))


def test_compact_rows_keep_the_first_token_and_the_others_within_half_a_step():
    random, compact = np.random.default_rng(0), RowFormat((145, 768), compact=True)
    tokens = random.normal(size=(3, 145, 768)) * random.lognormal(size=768) + random.random(768)
    tokens[:, 0] *= 50
    tokens[:, 1:, 7] = 2.5
    rows = compact.packed(tf.constant(tokens, "float32"), {})
    assert rows.itemsize < 0.27 * RowFormat((145, 768)).dtype.itemsize
    found = compact.unpacked(rows)["image"]
    np.testing.assert_allclose(found[:, 0], tokens[:, 0], rtol=2**-8)
    steps = np.ptp(tokens[:, 1:], axis=1, keepdims=True) / 15
    assert (np.abs(found - tokens)[:, 1:] <= 0.51 * steps + 1e-3).all()
