import numpy as np
import pytest
from PIL import Image

from pipelines.records.batches import ordered_batches
from pipelines.records.prepared import PreparedData
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from pipelines.views.geometry import fit_images
from scaleproof.errors import UserError
from scaleproof.images import decode


def prepared(path, shape, headroom=1.0, **flags):
    settings = DataSettings(str(path), **flags)
    return PreparedData(open_source(settings), settings, shape, headroom=headroom)


def read(records):
    (batch,) = ordered_batches(records, records.count).as_numpy_iterator()
    return batch


def test_records_hold_the_sources_images_and_labels(tiny_npz):
    data = prepared(tiny_npz, (28, 28, 1))
    arrays = np.load(tiny_npz)
    test = read(data.scaled("test", "center-crops")[100])
    np.testing.assert_array_equal(test["image"][..., 0], arrays["x_test"])
    np.testing.assert_array_equal(test["label"], arrays["y_test"])

    assert (data.train.class_counts, data.validation.class_counts) == ((36,) * 3, (4,) * 3)
    seen = {
        key: np.concatenate([read(data.train)[key], value])
        for key, value in read(data.validation).items()
    }
    rows = [int(name.removeprefix(b"train/")) for name in seen["source"]]
    assert sorted(rows) == list(range(120))
    np.testing.assert_array_equal(seen["image"][..., 0], arrays["x_train"][rows])
    np.testing.assert_array_equal(seen["label"], arrays["y_train"][rows])
    assert data.seen().keys() == {digest.decode() for digest in seen["digest"]}


def test_scaled_validation_has_the_same_images_in_the_same_order(tiny_npz):
    data = prepared(tiny_npz, (28, 28, 1))
    scaled = data.scaled("validation", "center-crops")
    assert list(scaled) == [100, 114, 133]
    plain = read(data.validation)
    for scale, records in scaled.items():
        np.testing.assert_array_equal(read(records)["source"], plain["source"])
        assert np.array_equal(read(records)["image"], plain["image"]) == (scale == 100)


@pytest.mark.parametrize(("fit", "shape"), [("crop", (10, 14, 1)), ("pad", (16, 16, 3))])
def test_every_photo_at_scale_100_is_what_an_export_would_see(tmp_path, save_photo, fit, shape):
    for name, size in {"a/1.png": (40, 23), "a/2.png": (40, 23), "b/1.png": (7, 9)}.items():
        save_photo(tmp_path / "photos" / name, size)
    Image.linear_gradient("L").save(tmp_path / "photos/b/grey.jpg")
    batch = read(prepared(tmp_path / "photos", shape, fit=fit).scaled("all", "seven-scales")[100])
    assert len(batch["image"]) == 4
    for name, image in zip(batch["source"], batch["image"], strict=True):
        pixels = decode(tmp_path / "photos" / name.decode(), shape[2])
        np.testing.assert_array_equal(image, fit_images(pixels[None], shape[:2], fit)[0])


@pytest.mark.parametrize(("photo_side", "stored_side"), [(8, 10), (12, 12), (40, 15)])
def test_headroom_goes_only_as_far_as_the_photos_have_pixels(photo_folder, photo_side, stored_side):
    data = prepared(photo_folder({"a": 3, "b": 3}, (photo_side, 50)), (10, 10, 3), headroom=1.5)
    assert data.train.image_shape == (stored_side, stored_side, 3)
    assert data.statistics[0].shape == (10, 10, 3)


def test_statistics_are_those_of_the_training_images(photo_folder):
    data = prepared(photo_folder({"a": 8, "b": 8}), (12, 16, 3))
    images = read(data.train)["image"]
    mean, deviation = data.statistics
    np.testing.assert_allclose(mean, images.mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(deviation, images.std(axis=(0, 1, 2)), rtol=1e-6)


def test_a_photo_that_changes_after_it_was_checked_is_named(photo_folder, save_photo, own_cache):
    root = photo_folder({"a": 2, "b": 2})
    data = prepared(root, (8, 8, 3))
    save_photo(root / "b/1.png")
    with pytest.raises(UserError, match=r"b/1\.png changed while in use"):
        read(data.scaled("all", "center-crops")[100])
    assert not list(own_cache.rglob("*tfrecord*"))


def test_new_photos_leave_the_order_of_the_others_alone(photo_folder, save_photo):
    root = photo_folder({"a": 20, "b": 20})
    before = prepared(root, (8, 8, 3)).shuffled_train["digest"]
    save_photo(root / "a/00.png")
    after = prepared(root, (8, 8, 3)).shuffled_train["digest"]
    assert len(after[after.isin(before)]) > 20
    assert after[after.isin(before)].tolist() == before[before.isin(after)].tolist()
