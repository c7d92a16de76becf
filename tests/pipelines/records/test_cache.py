import os
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

from pipelines.records.batches import ordered_batches
from pipelines.records.prepared import PreparedData
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from scaleproof.errors import UserError

pytestmark = pytest.mark.usefixtures("own_cache")

# Builds the training records, and stops for a line of input once its second shard is open.
PAUSING_BUILD = """
import sys
from pipelines import settings, sources
from pipelines.records import prepared
from pipelines.records import shards

shards.SHARD_BYTES = 40 * 28 * 28
render = prepared.render

def pausing(*arguments):
    for number, images in enumerate(render(*arguments)):
        if number == 50:
            print("half way", flush=True)
            input()
        yield images

prepared.render = pausing
flags = settings.DataSettings(sys.argv[1])
prepared.PreparedData(sources.open_source(flags), flags, (28, 28, 1)).train
"""


def prepared(path, shape=(28, 28, 1), **flags):
    settings = DataSettings(str(path), **flags)
    return PreparedData(open_source(settings), settings, shape)


def count_read(records):
    return sum(len(batch["label"]) for batch in ordered_batches(records, 64))


def cut_after_first_record(path):
    data = path.read_bytes()
    path.write_bytes(data[: struct.unpack("<Q", data[:8])[0] + 16])


def flip_one_bit(path):
    data = bytearray(path.read_bytes())
    data[500] ^= 1
    path.write_bytes(data)


@pytest.fixture
def paused_build(tiny_npz, own_cache):
    command = [sys.executable, "-c", PAUSING_BUILD, tiny_npz]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"half way\n"
        yield process
        process.kill()


def test_a_second_use_writes_nothing(tiny_npz):
    folder = prepared(tiny_npz).train.folder
    before = {path: path.stat().st_mtime_ns for path in folder.glob("[!.]*")}
    assert prepared(tiny_npz).train.folder == folder
    assert {path: path.stat().st_mtime_ns for path in folder.glob("[!.]*")} == before


def test_the_key_follows_the_settings(tiny_npz):
    changes = [{}, {"shape": (28, 28, 3)}, {"fit": "pad"}, {"split_seed": 1}]
    changes += [{"validation_fraction": 0.2}, {"test_fraction": 0.3}, {"class_names": "abc"}]
    assert len({prepared(tiny_npz, **change).folder for change in changes}) == len(changes)


def test_the_key_follows_content_and_not_dates_or_place(photo_folder, save_photo, tmp_path):
    root = photo_folder({"a": 3, "b": 3})
    folders = [prepared(root).folder]
    os.utime(root / "a/0.png", (1, 1))
    assert prepared(root).folder == folders[0]
    assert prepared(shutil.copytree(root, tmp_path / "moved/photos")).folder == folders[0]

    save_photo(root / "a/0.png")
    os.utime(root / "a/0.png", (1, 1))
    folders.append(prepared(root).folder)
    save_photo(root / "a/new.png")
    folders.append(prepared(root).folder)
    (root / "a/new.png").rename(root / "b/new.png")
    folders.append(prepared(root).folder)
    assert len(set(folders)) == 4


@pytest.mark.parametrize("damage", [cut_after_first_record, flip_one_bit, Path.unlink])
def test_a_damaged_shard_is_named_and_rebuilt(tiny_npz, damage, caplog):
    shard = Path(prepared(tiny_npz).train.paths[0])
    sound = shard.read_bytes()
    damage(shard)
    assert count_read(prepared(tiny_npz).train) == 108
    assert str(shard) in caplog.text
    assert shard.read_bytes() == sound


@pytest.mark.parametrize("index", ["", "[]"])
def test_a_damaged_index_is_named_and_rebuilt(tiny_npz, index, caplog):
    (prepared(tiny_npz).train.folder / "train.shards.json").write_text(index)
    assert count_read(prepared(tiny_npz).train) == 108
    assert "train.shards.json" in caplog.text


def test_a_shard_cut_while_in_use_is_not_read_short(tiny_npz):
    records = prepared(tiny_npz).train
    cut_after_first_record(Path(records.paths[0]))
    with pytest.raises(tf.errors.FailedPreconditionError, match="108"):
        count_read(records)


@pytest.mark.slow
def test_a_killed_build_is_finished_by_the_next(tiny_npz, paused_build, monkeypatch):
    monkeypatch.setattr("pipelines.records.shards.SHARD_BYTES", 40 * 28 * 28)
    paused_build.send_signal(signal.SIGKILL)
    paused_build.wait()
    data = prepared(tiny_npz)
    assert list(data.folder.glob(".partial-*"))
    assert count_read(data.train) == 108
    assert not list(data.folder.glob(".partial-*"))


@pytest.mark.slow
def test_a_second_build_waits_for_the_first_and_uses_it(tiny_npz, paused_build, monkeypatch):
    def let_the_first_finish(*message):
        paused_build.stdin.write(b"\n")
        paused_build.stdin.flush()

    monkeypatch.setattr("pipelines.records.cache._log.info", let_the_first_finish)
    records = prepared(tiny_npz).train
    assert paused_build.wait() == 0
    assert len(records.shards) == 3  # This process would have written one.
    assert count_read(records) == 108


def test_a_cache_that_cannot_be_written_is_explained(tiny_npz, own_cache):
    own_cache.write_text("a file is in the way")
    with pytest.raises(UserError, match="set SCALEPROOF_CACHE"):
        prepared(tiny_npz)
