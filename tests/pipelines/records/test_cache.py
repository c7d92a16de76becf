import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from pipelines.records import record_set
from pipelines.records.batches import ordered_batches
from pipelines.records.prepared import PreparedData
from pipelines.records.record_set import reading_records
from pipelines.records.tfds_folder import write_splits
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from scaleproof.errors import UserError

pytestmark = pytest.mark.usefixtures("own_cache")

# Stores the training records, and stops for a line of input once its second pack is open.
PAUSING_BUILD = """
import sys
from pipelines import settings, sources
from pipelines.records import prepared, record_set

record_set.PACK_BYTES = 40 * 28 * 28
render = record_set.render

def pausing(*arguments):
    for number, images in enumerate(render(*arguments)):
        if number == 50:
            print("half way", flush=True)
            input()
        yield images

record_set.render = pausing
flags = settings.DataSettings(sys.argv[1])
prepared.PreparedData(sources.open_source(flags), flags, (28, 28, 1)).statistics
"""


def prepared(path, shape=(28, 28, 1), **flags):
    settings = DataSettings(str(path), **flags)
    return PreparedData(open_source(settings), settings, shape)


def read(records):
    (batch,) = ordered_batches(records, records.count).as_numpy_iterator()
    return batch


def cut_short(path):
    path.write_bytes(path.read_bytes()[:1000])


def flip_one_bit(path):
    data = bytearray(path.read_bytes())
    data[500] ^= 1
    path.write_bytes(data)


@pytest.fixture
def rendered(monkeypatch):
    """The names of the examples that have been rendered."""
    names, render = [], record_set.render

    def noting(source, rows, *arguments):
        names.extend(rows["source"].iloc[arguments[-1]])
        return render(source, rows, *arguments)

    monkeypatch.setattr(record_set, "render", noting)
    return names


@pytest.fixture
def paused_build(tiny_npz, own_cache):
    command = [sys.executable, "-c", PAUSING_BUILD, tiny_npz]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"half way\n"
        yield process
        process.kill()


def test_a_photo_is_rendered_once_whatever_its_place_name_label_and_split(
    photo_folder, save_photo, tmp_path, rendered
):
    def everything(root, **flags):
        rendered.clear()
        data = prepared(root, **flags)
        batches = [read(records) for records in (data.train, data.validation, data.test)]
        return {
            source.decode(): (label, image.tobytes())
            for batch in batches
            for source, label, image in zip(
                *map(batch.get, ("source", "label", "image")), strict=True
            )
        }

    before = everything(root := photo_folder({"a": 6, "b": 6}))
    assert len(rendered) == 12
    root = shutil.copytree(root, tmp_path / "moved")
    (root / "a/0.png").rename(root / "b/relabelled.png")
    (root / "a/1.png").unlink()
    save_photo(root / "a/new.png")
    save_photo(root / "b/2.png")
    after = everything(root, split_seed=1)
    assert sorted(rendered) == ["a/new.png", "b/2.png"]
    assert after["b/relabelled.png"] == (1, before["a/0.png"][1])
    assert after["b/2.png"] != before["b/2.png"]


def test_other_settings_give_other_pixels(photo_folder):
    root, changes = photo_folder({"a": 3, "b": 3}), [{}, {"shape": (28, 28, 3)}, {"fit": "pad"}]
    assert len({read(prepared(root, **each).train)["image"].tobytes() for each in changes}) == 3


def test_the_store_holds_ordinary_tfrecords(tiny_npz):
    images = read(records := prepared(tiny_npz).train)["image"]
    files = [*map(str, records.store.folder.glob("*.tfrecord"))]
    examples = map(tf.train.Example.FromString, tf.data.TFRecordDataset(files).as_numpy_iterator())
    stored = [each.features.feature["image"].bytes_list.value[0] for each in examples]
    assert stored == [image.tobytes() for image in images]


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [("tfrecord", each) for each in (cut_short, flip_one_bit, Path.unlink)]
    + [("index", flip_one_bit)],
)
def test_a_damaged_pack_is_named_and_rebuilt(tiny_npz, suffix, damage, caplog):
    sound = read(records := prepared(tiny_npz).train)
    (file,) = records.store.folder.glob(f"*.{suffix}")
    os.utime(file, (1, 1))
    damage(file)
    np.testing.assert_equal(read(prepared(tiny_npz).train), sound)
    assert file.stem in caplog.text
    assert not file.exists()


@pytest.mark.parametrize("damage", [cut_short, Path.unlink])
def test_a_pack_that_is_lost_while_in_use_is_explained(tiny_npz, damage):
    batches = ordered_batches(records := prepared(tiny_npz).train, 64)
    damage(*records.store.folder.glob("*.tfrecord"))
    with pytest.raises(OSError, match="Repeat the command"), reading_records():
        list(batches)


@pytest.mark.slow
def test_a_killed_build_keeps_its_finished_packs(tiny_npz, paused_build, rendered):
    paused_build.send_signal(signal.SIGKILL)
    paused_build.wait()
    assert len(read(prepared(tiny_npz).train)["image"]) == 108
    assert len(rendered) == 108 - 40


@pytest.mark.slow
def test_a_second_build_waits_for_the_first(tiny_npz, paused_build, monkeypatch, rendered):
    def let_the_first_finish(*message):
        paused_build.stdin.write(b"\n")
        paused_build.stdin.flush()

    monkeypatch.setattr("pipelines.records.cache._log.info", let_the_first_finish)
    assert len(read(prepared(tiny_npz).train)["image"]) == 108
    assert paused_build.wait() == 0
    assert not rendered


def test_a_cache_that_cannot_be_written_is_explained(tiny_npz, own_cache):
    own_cache.write_text("a file is in the way")
    with pytest.raises(UserError, match="set SCALEPROOF_CACHE"):
        prepared(tiny_npz)


def test_a_read_only_cache_falls_back_on_a_disk_that_is_checked(tiny_npz, own_cache, monkeypatch):
    def usage(folder):
        return SimpleNamespace(free=0 if folder == full else 10**9)

    records, full = prepared(tiny_npz).train, own_cache
    monkeypatch.setattr("shutil.disk_usage", usage)
    with pytest.raises(UserError, match=f"would take 84.7 kB, and {own_cache} has 0 bytes free"):
        read(records)
    monkeypatch.setattr("os.access", lambda path, _: not path.is_relative_to(own_cache))
    monkeypatch.setattr("tempfile.tempdir", str(full := own_cache.parent))
    with pytest.raises(UserError, match=f"{full} has 0 bytes free.*read-only. Set TMPDIR"):
        read(records)
    full = own_cache
    assert len(read(records)["image"]) == 108
    assert not records.store.folder.exists()


def test_tfds_opens_prepared_records_and_training_reads_the_same_files(
    tiny_npz, monkeypatch, rendered
):
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setattr(record_set, "PACK_BYTES", 40 * 14 * 14)
    import tensorflow_datasets as tfds

    data = prepared(tiny_npz, (14, 14, 1), class_names=("=1+1", "猫", "c"))
    data.train.stored(np.arange(5))
    folder = write_splits(data, ["center-crops"])["train"]
    assert len(list(folder.glob("*-train.tfrecord-*"))) == 3
    builder = tfds.builder_from_directory(folder)
    assert builder.info.features["label"].names == ["=1+1", "猫", "c"]
    sets = {"train": data.train, "test_center_crops_114": data.scaled("test", "center-crops")[114]}
    for split, records in sets.items():
        assert builder.info.splits[split].num_examples == records.count
        in_order = tfds.ReadConfig(interleave_cycle_length=1)
        theirs = builder.as_dataset(split, batch_size=records.count, read_config=in_order)
        np.testing.assert_equal(next(theirs.as_numpy_iterator()), read(records))
    assert len(rendered) == len(set(rendered)) == 150


def test_the_prepared_folder_follows_the_splits_and_the_labels(tiny_npz):
    changes = [{}, {}, {"split_seed": 1}, {"validation_fraction": 0.2}, {"class_names": "abc"}]
    folders = [write_splits(prepared(tiny_npz, **each), ["unscaled"])["train"] for each in changes]
    assert len(set(folders)) == len(changes) - 1


@pytest.mark.parametrize("name", ["images-train.tfrecord-00000-of-00001", "train.shards.json"])
def test_a_damaged_prepared_file_is_named_and_rebuilt(tiny_npz, name, caplog):
    file = write_splits(prepared(tiny_npz), ["unscaled"])["train"] / name
    sound = file.read_bytes()
    file.write_bytes(sound[:-9])
    write_splits(prepared(tiny_npz), ["unscaled"])
    assert str(file) in caplog.text
    assert file.read_bytes() == sound
