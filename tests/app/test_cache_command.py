import os
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
from filelock import FileLock
from PIL import Image
from rich.filesize import decimal

from app import cache, prepare
from app.models.backbones import hub, kerashub
from pipelines.portable import release_and_remove
from pipelines.records.cache import locked
from pipelines.records.store import Store, keys_of

FLAGS = ["--recipe", "sfcnn", "--protocol", "unscaled", "--image-size", "28"]

# Prints how `prepare` ends for each argument, after loading the cached backbone.
READER = f"""
import sys
from app import cache, prepare
from app.models.backbones.hub import load_preset

def status(main, *flags):
    try:
        main(flags)
    except SystemExit as stop:
        return stop.code
    return 0

assert load_preset("tiny", (28, 28))[1] == [[1.0], [0.0]]
statuses = [status(prepare.main, "--data", data, *{FLAGS}) for data in sys.argv[1:]]
statuses.append(status(prepare.main, "--data", sys.argv[1], *{FLAGS}, "--protocol", "seven-scales"))
print(*statuses, status(cache.main), status(cache.main, "--clear"))
"""

# Finds the second of `aged_packs`, and reads it after each line of input.
JOB = """
import numpy as np
from pipelines.records.store import Store, keys_of

store = Store("features/0123456789abcdef", np.dtype(("u1", 100_000)), ".rows")
entries = store.find(keys_of([bytes([1])]))
print("found", flush=True)
while not input():
    print(entries.read().max(), flush=True)
"""


def files_in(folder):
    files = {*folder.rglob("*")} - {*folder.glob("jobs/**/*")}
    return {path: path.read_bytes() for path in files if path.is_file()}


@pytest.fixture
def root(tmp_path, monkeypatch, capsys):
    """A cache that holds every kind of folder."""
    monkeypatch.setenv("SCALEPROOF_CACHE", str(tmp_path / "cache"))
    random = np.random.default_rng(0)
    for number in range(20):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (28, 28), np.uint8)).save(folder / f"{number}.png")
    prepare.main(["--data", str(tmp_path / "photos"), *FLAGS])
    backbone = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    monkeypatch.setattr(kerashub, "convert", lambda *_: (backbone, ([1.0], [0.0])))
    hub.load_preset("tiny", (28, 28))
    capsys.readouterr()
    return tmp_path / "cache"


def test_every_folder_is_shown_with_its_size(root, capsys):
    before = files_in(root)
    cache.main([])
    lines = capsys.readouterr().out.splitlines()
    for folder in {path.parent for path in before}:
        size = decimal(sum(map(len, files_in(folder).values())))
        assert any(str(folder.relative_to(root)) in line and size in line for line in lines)
    once = {path.stat().st_ino: len(data) for path, data in before.items()}
    assert len(once) < len(before)  # the store has links to the prepared shards
    assert f"Total: {decimal(sum(once.values()))}" in lines
    assert files_in(root) == before


def test_a_missing_cache_is_empty_and_is_not_made(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SCALEPROOF_CACHE", str(tmp_path / "none"))
    cache.main(["--clear"])
    assert "Freed: 0 bytes" in capsys.readouterr().out
    assert not (tmp_path / "none").exists()


def test_clearing_takes_all_that_is_ours_and_nothing_else(root, tmp_path):
    [records] = root.glob("photos-*")
    (records / ".partial-0123abcd-images-train.tfrecord-00000-of-00001").touch()
    (root / "contents/0000000000000040.json").write_text(f'{{"{"a" * 32}": ["b", 8, 8, 1]}}')
    elsewhere = shutil.copytree(records, tmp_path / "elsewhere")
    linked = files_in(elsewhere)
    (root / "linked-8x8-0123456789abcdef").symlink_to(elsewhere)
    theirs = [
        "thesis.txt",
        "mine/features.json",
        "mine/.lock",
        "holiday-640x480-0123456789abcdef/beach.jpg",
        "contents/0123456789abcdef.json",
        "backbones/mine/backbone.keras",
        f"{records.name}/notes.txt",
        f"{records.name} copy/features.json",
    ]
    for name in theirs:
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text('{"mine": 1}')
    cache.main(["--clear"])
    assert set(files_in(root)) == {root / name for name in theirs}
    assert [path.name for path in (root / "backbones").iterdir()] == ["mine"]
    assert files_in(elsewhere) == linked


def test_a_folder_that_is_being_built_is_kept(root, capsys):
    [records] = root.glob("photos-*")
    before = files_in(records)
    with locked(records):
        cache.main(["--clear"])
    assert files_in(root) == before
    assert "Keeping the rest" in capsys.readouterr().err


def aged_packs(count):
    """A store with packs of 100 kB, the first of which was used longest ago, and their keys."""
    store, keys = Store("features/0123456789abcdef", np.dtype(("u1", 100_000)), ".rows"), []
    for number in range(count):
        keys.append(keys_of([bytes([number])]))
        store.put(keys[-1], np.full((1, 100_000), number, np.uint8))
        (file,) = {*store.folder.glob("*.rows")} - {
            path for path in store.folder.glob("*.rows") if path.stat().st_mtime < 1e6
        }
        for path in (file, file.with_suffix(".index")):
            os.utime(path, (1000 + number,) * 2)
    return store, np.concatenate(keys)


def test_pruning_deletes_what_was_used_least_recently(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SCALEPROOF_CACHE", str(tmp_path))
    store, keys = aged_packs(5)
    store.find(keys[:1])
    cache.main(["--prune", "0.35MB"])
    assert "Freed: 200.1 kB" in capsys.readouterr().out
    assert store.missing(keys).tolist() == [1, 2]


def test_pruning_takes_backbones_and_image_checks_last(root):
    """A run uses them before its records and features."""
    small = files_in(root / "backbones") | files_in(root / "contents")
    for path in [*small, *root.glob("backbones/*")]:
        os.utime(path, (1, 1))
    cache.main(["--prune", f"{sum(map(len, small.values())) / 1000 + 0.01}kB"])
    assert files_in(root) == small


def test_pruning_spares_what_a_running_job_has_used_but_not_a_killed_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("SCALEPROOF_CACHE", str(tmp_path))
    store, keys = aged_packs(3)
    command = [sys.executable, "-c", JOB]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"found\n"
        cache.main(["--clear"])
        job.stdin.write(b"\n")
        job.stdin.flush()
        assert job.stdout.readline() == b"1\n"
        assert store.missing(keys).tolist() == [0, 2]
        job.kill()
    cache.main(["--clear"])
    assert not store.folder.exists()


@pytest.mark.parametrize("size", ["20", "1,5GB", "-1GB", "lots", ""])
def test_an_unclear_size_deletes_nothing(size, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SCALEPROOF_CACHE", str(tmp_path))
    store, keys = aged_packs(1)
    with pytest.raises(SystemExit, match="2"):
        cache.main([f"--prune={size}"])
    assert "such as 500MB" in capsys.readouterr().err
    assert not len(store.missing(keys))


def test_a_build_that_waited_for_a_clearing_gets_its_folder_back(root, monkeypatch):
    [records] = root.glob("photos-*")
    clearing = FileLock(records / ".lock")

    def finish_clearing(*message):
        for file in records.glob("[!.]*"):
            file.unlink()
        release_and_remove(clearing)
        assert not records.exists()

    monkeypatch.setattr("pipelines.records.cache._log.info", finish_clearing)
    with clearing, locked(records):
        assert [*records.iterdir()] == [records / ".lock"]


def test_a_build_survives_a_clearing_just_before_it_takes_the_lock(root, monkeypatch):
    def cleared_first(path, *arguments, **options):
        monkeypatch.setattr("os.open", real_open)
        shutil.rmtree(records)
        return real_open(path, *arguments, **options)

    [records], real_open = root.glob("photos-*"), os.open
    monkeypatch.setattr("os.open", cleared_first)
    with locked(records):
        assert [*records.iterdir()] == [records / ".lock"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "forbid",
    [
        'mount --bind -o ro "$SCALEPROOF_CACHE" "$SCALEPROOF_CACHE" && exec',
        'chmod -R a-w "$SCALEPROOF_CACHE" && exec setpriv --bounding-set -all',  # root obeys modes
    ],
    ids=["mount", "modes"],
)
def test_a_read_only_cache_serves_what_it_holds(root, tiny_npz, tmp_path, forbid):
    prepare.main(["--data", str(tiny_npz), *FLAGS])
    moved = shutil.copytree(tmp_path / "photos", tmp_path / "moved/photos")
    [records] = root.glob("photos-*")
    (records / "features.json").write_text("as another release wrote it")
    (records / ".partial-0123abcd-features.json").touch()
    before = files_in(root)

    read_only = ["unshare", "-rm", "sh", "-c", f'{forbid} "$@"', "sh"]
    if (
        not shutil.which("unshare")
        or subprocess.run([*read_only, "test", "!", "-w", root]).returncode
    ):
        pytest.skip("A folder cannot be made read-only here.")
    command = [*read_only, sys.executable, "-c", READER, tiny_npz, tmp_path / "photos", moved]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.splitlines()[-1:] == ["0 0 0 2 0 2"], result.stderr
    assert result.stderr.count("Cannot write to the cache") == 2
    assert files_in(root) == before
