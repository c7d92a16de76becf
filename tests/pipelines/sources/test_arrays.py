import gzip
import struct
from collections import Counter

import numpy as np
import pytest

from pipelines.settings import DataSettings
from pipelines.sources import known, open_source
from scaleproof.errors import UserError

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 5, 6, 3), dtype=np.uint8)
GREY = IMAGES[..., 0]
LABELS = np.arange(12) % 3


@pytest.fixture
def open_arrays(tmp_path, monkeypatch):
    monkeypatch.setattr("pipelines.sources.arrays._CHUNK_BYTES", 500)

    def save_and_open(class_names=None, save=np.savez, **changes):
        arrays = {"x_train": IMAGES, "y_train": LABELS} | changes
        save(tmp_path / "data.npz", **{k: v for k, v in arrays.items() if v is not None})
        return open_source(DataSettings(str(tmp_path / "data.npz"), class_names=class_names))

    return save_and_open


def pixels_of(source):
    return np.stack([source.load(row, source.channels) for row in source.examples.index])


def idx_bytes(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


@pytest.fixture
def idx_folder(tmp_path):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx_bytes(GREY[:9])))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx_bytes(LABELS[:9])))
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(idx_bytes(GREY[9:]))
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(idx_bytes(LABELS[9:]))
    return tmp_path


@pytest.mark.parametrize(
    "changes",
    [
        {"save": np.savez_compressed},
        {"x_train": None, "X_train": IMAGES},
        {"x_train": IMAGES / 255},
        {"x_train": (IMAGES / 255).astype(np.float16)},
        {"x_train": IMAGES.astype(">f4")},
        {"x_train": IMAGES.astype(np.int64)},
        {"x_train": IMAGES.astype(np.uint16) * 257},
        {"x_train": IMAGES.transpose(0, 3, 1, 2)},
        {"x_train": np.asfortranarray(IMAGES)},
        {"y_train": LABELS[:, None]},
        {"y_train": np.eye(3)[LABELS]},
        {"y_train": LABELS.astype(np.float32)},
    ],
)
def test_arrays_as_people_save_them_give_the_same_data(open_arrays, changes):
    source = open_arrays(**changes)
    np.testing.assert_array_equal(pixels_of(source), IMAGES)
    np.testing.assert_array_equal(source.examples["label"], LABELS)
    assert source.fingerprint == open_arrays().fingerprint
    assert (source.native_size, source.channels, source.is_photos) == ((5, 6), 3, False)


@pytest.mark.parametrize(
    ("values", "given", "names"),
    [
        (["007", "NA", "猫"], None, ("007", "NA", "猫")),
        ([b"c", b"a", b"b"], None, ("c", "a", "b")),
        (["a", "b", "c"], ("c", "a", "b"), ("a", "b", "c")),
        ([1, 2, 10], None, ("1", "2", "10")),
        ([1, 2, 3], ("x", "y", "z"), ("x", "y", "z")),
        ([0, 1, 3], ("w", "x", "y", "z"), ("w", "x", "z")),
    ],
)
def test_every_image_gets_its_class_name(open_arrays, values, given, names):
    source = open_arrays(given, y_train=np.array(values)[LABELS])
    assert len(source.class_names) == 3
    assert tuple(source.class_names[label] for label in source.examples["label"]) == names * 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x_train": None, "y_train": None, "arr_0": IMAGES}, "no x_train and y_train.*'arr_0'"),
        ({"x_test": IMAGES}, "has no y_test"),
        ({"x_train": IMAGES[:11]}, "11 images.*12 labels"),
        ({"x_train": IMAGES.reshape(12, -1)}, r"shape \(12, 90\)"),
        ({"x_train": np.zeros((12, 5, 6, 2))}, "1 or 3 channels"),
        ({"x_train": IMAGES[:0], "y_train": LABELS[:0]}, r"shape \(0,\)"),
        ({"x_train": np.where(IMAGES > 250, np.nan, IMAGES)}, "NaN"),
        ({"x_train": IMAGES / 127.5 - 1}, "pixels from -1 to 1"),
        ({"x_train": IMAGES / 85}, "pixels from 0 to 3"),
        ({"y_train": np.where(np.arange(12) == 4, np.nan, LABELS)}, "nan at position 4"),
        ({"y_train": LABELS / 2}, "0.5 at position 1"),
        ({"y_train": LABELS - 1}, "-1 at position 0"),
        ({"y_train": np.ones((12, 3))}, "not one-hot"),
        ({"x_test": IMAGES, "y_test": LABELS.astype(str)}, "mix text with numbers"),
        ({"class_names": ("a", "b")}, "gives 2 names, but there are 3 classes"),
        ({"class_names": ("a", "b", "a")}, "repeats 'a'"),
        ({"class_names": ("a", "b"), "y_train": ["x", "y"] * 6}, "already named 'x', 'y'"),
    ],
)
def test_wrong_arrays_are_explained(open_arrays, changes, message):
    with pytest.raises(UserError, match=message):
        open_arrays(**changes)


def test_pickled_objects_are_never_loaded(open_arrays, tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    with pytest.raises(UserError, match=r"y_train .* pickled"):
        open_arrays(y_train=np.array([Touches()] * 12))
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("damage", [lambda data: data[:900], lambda d: d[:900] + b"??" + d[902:]])
def test_a_damaged_npz_is_explained(open_arrays, tmp_path, damage):
    open_arrays()
    (tmp_path / "data.npz").write_bytes(damage((tmp_path / "data.npz").read_bytes()))
    with pytest.raises(UserError, match=r"Cannot read .*data\.npz"):
        open_source(DataSettings(str(tmp_path / "data.npz")))


def test_a_published_set_is_recognised_by_content_in_any_order(open_arrays, monkeypatch):
    digests = open_arrays().examples["digest"]
    pairs = list(zip(digests, LABELS.tolist(), strict=True))
    monkeypatch.setitem(known._SETS, known._key(pairs[9:]), (tuple("xyz"), known._key(pairs[:9])))

    def opened(train, test_labels):
        arrays = {"x_train": IMAGES[train], "y_train": LABELS[train], "y_test": test_labels}
        source = open_arrays(x_test=IMAGES[[11, 9, 10]], **arrays)
        return "".join(source.class_names), source.is_published

    assert opened(slice(8, None, -1), [2, 0, 1]) == ("xyz", True)
    assert opened(slice(9), [0, 1, 2]) == ("012", False)
    assert opened(slice(10), [2, 0, 1]) == ("xyz", False)  # it trains on a test image


def test_idx_files_read_gzipped_or_plain(idx_folder):
    source = open_source(DataSettings(str(idx_folder)))
    np.testing.assert_array_equal(pixels_of(source)[..., 0], GREY)
    np.testing.assert_array_equal(source.examples["label"], LABELS)
    assert source.examples["split"].tolist() == ["train"] * 9 + ["test"] * 3
    assert source.class_names == ("0", "1", "2")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t10k-labels.idx1-ubyte", None, "lacks the IDX file of test labels"),
        ("t10k-images.idx3-ubyte", idx_bytes(GREY[9:])[:-1], "t10k-images.idx3-ubyte is cut short"),
        ("t10k-images.idx3-ubyte", b"<html>Not found", "is not an IDX file"),
        ("train-images-idx3-ubyte.gz", gzip.compress(idx_bytes(GREY[:9]))[:-20], "Cannot read"),
        ("other-train-images-idx3-ubyte", idx_bytes(GREY), "has both"),
    ],
    ids=["missing", "short", "html", "short gzip", "two sets"],
)
def test_wrong_idx_files_are_explained(idx_folder, name, content, message):
    if content is None:
        (idx_folder / name).unlink()
    else:
        (idx_folder / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        open_source(DataSettings(str(idx_folder)))


def test_the_sample_has_600_and_100_different_images_a_class():
    source = open_source(DataSettings())
    counts = Counter(zip(source.examples["split"], source.examples["label"], strict=True))
    assert counts == {(s, c): n for s, n in (("train", 600), ("test", 100)) for c in range(10)}
    assert source.examples["digest"].is_unique
    assert (source.location, source.native_size, source.class_names[9]) == (
        None,
        (28, 28),
        "Ankle boot",
    )


def test_digests_stay_as_stored_runs_know_them(open_arrays):
    source = open_arrays(x_train=np.arange(72, dtype=np.uint8).reshape(12, 2, 3))
    assert source.examples["digest"][0] == "ed1dd287c11f15ab80c8d9df8caa4bb6"


@pytest.mark.parametrize(
    ("name", "message"), [("absent", "does not exist"), ("images.zip", "not a kind of file")]
)
def test_a_wrong_path_lists_the_kinds_of_data(tmp_path, name, message):
    (tmp_path / "images.zip").touch()
    with pytest.raises(UserError, match=f"{name} .*{message}.*tfds:NAME"):
        open_source(DataSettings(str(tmp_path / name)))
