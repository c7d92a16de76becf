"""`predict` on videos and on very many files, and `--out`."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import scaleproof
from app.exporting.exporter import export_run
from app.predicting import out_file
from app.predicting.journal import open_journal
from scaleproof import spool
from scaleproof.inference.classifier import Classifier
from scaleproof.inference.files import classify
from scaleproof.inference.stream import Reading
from scaleproof.videos.frames import frame_at
from tests.app.inference.test_files import run
from tests.clips import write_clip


@pytest.fixture
def mixed(tmp_path, monkeypatch, picture, png):
    """Six photos, a video of 3.2 seconds among them, and a file that cannot be read."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for name in "abcxyz":
        Path(f"in/{name},\n花.png").write_bytes(png(picture(ord(name))))
    write_clip("in/m.MP4", [picture(seed, 24, 32) for seed in range(16)], rate=5)
    Path("in/n.jpg").write_text("damaged")


def rows_of(text):
    return [*csv.reader(io.StringIO(text))][1:]


def test_frames_are_classified_as_images_are(colours, mixed, capsys):
    rows = rows_of(run(capsys, colours.folder, "in", "--every", "1.5")[1])
    frames = ["in/m.MP4#t=0", "in/m.MP4#t=1.5", "in/m.MP4#t=3"]
    assert [row[0] for row in rows[2:7]] == ["in/c,\n花.png", *frames, "in/x,\n花.png"]
    model, stills = (
        scaleproof.load(colours.export_path()),
        [frame_at("in/m.MP4", t) for t in (0, 1.5, 3)],
    )
    expected = model.predict(stills)["probability"]
    np.testing.assert_allclose([float(row[2]) for row in rows[3:6]], expected, atol=1e-5)
    assert rows_of(run(capsys, colours.folder, frames[1])[1])[0][:2] == rows[4][:2]

    table = model.predict("in", every=1.5, top_k=2, skip_unreadable=True)
    assert table["path"][::2].tolist() == [row[0] for row in rows]
    assert table.index[::2].tolist() == [0, 1, 2, 3, 4, 5, 7, 8, 9]
    trained = scaleproof.load(colours.folder)
    np.testing.assert_allclose(
        trained.embed("in/m.MP4", every=1.5), trained.embed(stills), atol=1e-6
    )
    for step in ("0", "nan"):
        assert "--every must be at least" in run(capsys, colours.folder, "in", "--every", step)[2]


def test_objects_of_a_video_can_be_classified_as_boxes(finder, colours, tmp_path, capsys):
    stored = np.zeros((128, 192, 3), np.uint8)
    stored[32:44, 64:76, 0] = 255
    saved = {"turn": (-90,), "pix_fmt": "yuv444p", "options": {"qp": "0"}}
    clip = write_clip(tmp_path / "a.mov", [stored, stored * 0], rate=1, **saved)
    found = tmp_path / "found.csv"
    assert run(capsys, finder.folder, clip, "--objects", "--out", found)[0] == 0
    square, nothing = rows_of(found.read_text())
    assert (square[:2], nothing) == ([f"{clip}#t=0", "'=red"], [f"{clip}#t=1", *[""] * 6])
    np.testing.assert_allclose([*map(float, square[3:])], [84, 64, 96, 76], atol=0.1)

    status, out, _ = run(capsys, colours.folder, "--boxes", found)
    boxed, empty = rows_of(out)
    assert (status, boxed[0], boxed[3:], empty) == (0, square[0], square[3:], nothing)
    objects, model = (
        scaleproof.load(finder.export_path()).objects(clip),
        scaleproof.load(colours.export_path()),
    )
    assert model.predict(clip, boxes=objects)["path"].tolist() == objects["path"].tolist()
    with pytest.raises(scaleproof.UserError, match="one of its frames"):
        model.predict(clip, boxes=[0, 0, 9, 9])


@pytest.mark.parametrize("name", ["out.csv", "out.json"])
def test_a_stop_at_any_point_loses_and_doubles_nothing(colours, mixed, capsys, monkeypatch, name):
    """It stops between the journal's commit and the write, and leaves part of the write."""
    flags = [colours.folder, "in", "--top-k", "2"]
    expected = run(capsys, *flags, *["--json"] * name.endswith("json"))[1]
    commit, commits = out_file.Journal.commit, []

    def stop(journal, state):
        commit(journal, state)
        if not commits or commits[-1] != state[1:]:
            commits.append(state[1:])
            if len(commits) % 3:
                with Path(name).open("r+b") as file:
                    file.truncate(state.length)
                    file.seek(state.length)
                    file.write(state.tail[: len(state.tail) // 2 + 1])
            raise KeyboardInterrupt

    monkeypatch.setattr(out_file, "_SECONDS_BETWEEN_COMMITS", -1)
    monkeypatch.setattr(out_file.Journal, "commit", stop)
    while (outcome := run(capsys, *flags, "--out", name))[0] == 130:
        assert len(commits) < 30
    assert len(commits) > 10
    assert outcome[:2] == (2, "")
    assert "Cannot classify in/n.jpg" in outcome[2]
    read = pd.read_json if name.endswith("json") else pd.read_csv
    pd.testing.assert_frame_equal(read(name), read(io.StringIO(expected)), atol=1e-5)


@pytest.mark.slow
def test_it_goes_on_after_a_real_kill(colours, mixed, capsys, eventually):
    os.mkfifo("pipe.png")  # Reading it blocks, so the kill comes before the end.
    write_clip("long.mp4", 1000)
    flags = [colours.export_path(), "in", "long.mp4", "--every", "0.04", "--top-k", "3"]
    eager = "import app.predicting.out_file as o; o._SECONDS_BETWEEN_COMMITS = 0.01"
    command = [sys.executable, "-c", f"{eager}; from app.predict import main; main()"]
    arguments = [*flags[:3], "pipe.png", *flags[3:], "--out", "out.csv"]
    with subprocess.Popen([*command, *arguments], stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: Path("out.csv").exists() and b"long" in Path("out.csv").read_bytes())
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    before = Path("out.csv").read_bytes()
    assert run(capsys, *flags, "--out", "out.csv")[0] == 2
    assert len(after := Path("out.csv").read_bytes()) > len(before)
    assert after.startswith(before)
    expected = pd.read_csv(io.StringIO(run(capsys, *flags)[1]))
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected, atol=1e-5)


def test_files_that_came_went_or_changed_meanwhile(colours, mixed, capsys, picture, png):
    whole = Path(write_clip("whole.mkv", 250)).read_bytes()
    Path("in/copying.mkv").write_bytes(whole[: len(whole) // 2])
    assert "truncated" in run(capsys, colours.folder, "in", "in/m.MP4", "--out", "out.json")[2]
    before = json.loads(Path("out.json").read_text())

    Path("in/a,\n花.png").unlink()
    Path("in/copying.mkv").write_bytes(whole)
    for name in ("in/0.png", "in/n.jpg", os.fsdecode(b"in/\xff.png")):
        Path(name).write_bytes(png(picture(1)))
    assert run(capsys, colours.folder, "in", "--out", "out.json")[0] == 0
    after = json.loads(text := Path("out.json").read_text())
    assert after[: len(before)] == before
    now = [row["path"] for row in json.loads(run(capsys, colours.folder, "in", "--json")[1])]
    assert sorted(row["path"] for row in after) == sorted([*now, "in/a,\n花.png"])

    assert run(capsys, colours.folder, Path("in").absolute(), "--out", "out.json")[0] == 0
    Path("in/0.png").write_bytes(png(picture(2, 30, 30)))
    status, _, err = run(capsys, colours.folder, "in", "--out", "out.json")
    assert (status, Path("out.json").read_text()) == (2, text)
    assert "in/0.png has changed" in err


@pytest.mark.parametrize(("name", "is_reserved"), [("a.ts", False), ("a.mkv", True)])
def test_a_video_is_continued_only_if_it_is_the_same(colours, mixed, capsys, name, is_reserved):
    """MPEG streams state no length, and a download may fill its file with zeros first."""
    whole = Path(write_clip(name, 250)).read_bytes()
    expected = [row[0] for row in rows_of(run(capsys, colours.folder, name)[1])]
    Path(name).write_bytes(whole[: len(whole) // 2].ljust(len(whole) * is_reserved, b"\0"))
    os.utime(name, (1, 1))
    flags = [colours.folder, name, "--out", "out.csv"]
    run(capsys, *flags)
    assert 0 < len(pd.read_csv("out.csv")) < len(expected)
    Path(name).write_bytes(whole)
    assert [run(capsys, *flags)[0] for _ in range(2)] == [0, 0]
    write_clip(name, 500, rate=10)
    assert "has changed" in run(capsys, *flags)[2]
    assert pd.read_csv("out.csv")["path"].tolist() == expected


def test_a_file_gets_rows_once_and_the_output_may_lie_beside_the_model(colours, mixed, capsys):
    version = shutil.copytree(colours.export_path(), "copy")
    for _ in range(2):
        run(capsys, version, "in", Path("in").absolute(), "--out", "copy/out.csv")
        assert len(pd.read_csv("copy/out.csv")) == 6 + 4
    assert "of 7 files already" in run(capsys, version, "in", "--out", "copy/out.csv")[2]


def test_given_boxes_go_on_too(colours, mixed, capsys, picture, png):
    table = pd.DataFrame({"path": ["in/m.MP4#t=1", "in/n.jpg"] * 2, "xmin": [0, 1, 2, 3]})
    table.assign(ymin=0, xmax=9, ymax=9).to_csv("boxes.csv", index=False)
    flags = [colours.folder, "--boxes", "boxes.csv", "--out", "out.csv"]
    assert run(capsys, *flags)[0] == 2
    Path("in/n.jpg").write_bytes(png(picture(0)))
    assert [run(capsys, *flags)[0] for _ in range(2)] == [0, 0]
    assert pd.read_csv("out.csv")["xmin"].tolist() == [0, 2, 1, 3]
    table.assign(ymin=0, xmax=8, ymax=9).to_csv("boxes.csv", index=False)
    assert "boxes.csv has changed" in run(capsys, *flags)[2]


def test_no_other_file_is_touched(colours, make_run, mixed, capsys, tmp_path):
    def contents():
        files = tmp_path.glob("*.csv*")
        return {file: file.read_bytes() for file in files if file.name != "out.csv.progress"}

    def refused(cause, *flags, model=colours.folder):
        before = contents()
        status, _, err = run(capsys, model, "in", *flags)
        assert (status, cause in err) == (2, True), err
        assert contents() == before

    Path("mine.csv").write_text("path,label,probability\n")
    refused("mine.csv exists", "--out", "mine.csv")
    Path("new.csv.progress").write_text("my notes")
    refused("is in the way", "--out", "new.csv")
    refused("is not a file", "--out", "in")
    refused("use .csv or .json", "--out", "a.parquet")

    run(capsys, colours.folder, "in", "--out", "out.csv")
    written = Path("out.csv").read_bytes()
    refused("another --top-k: 1, and now 2", "--out", "out.csv", "--top-k", "2")
    refused("another --every", "--out", "out.csv", "--every", "2")
    other = export_run(make_run(tmp_path / "other", seed=1), export_to=tmp_path / "models")
    refused("another model", "--out", "out.csv", model=other)
    with open_journal(Path("out.csv.progress")):
        refused("Another predict", "--out", "out.csv")
    for edited in (written + b"my,own,row\n", written.replace(b"in/a", b"in/A"), b"other"):
        Path("out.csv").write_bytes(edited)
        refused("has changed since predict wrote it", "--out", "out.csv")

    Path("out.csv").unlink()
    run(capsys, shutil.copytree(colours.export_path(), "copy"), "in", "--out", "out.csv")
    assert "of 7 files already" in run(capsys, colours.folder, "in", "--out", "out.csv")[2]
    assert Path("out.csv").read_bytes() == written


def plain_model(forward=None):
    def halves(images):
        return {"probabilities": np.full((len(images), 2), 0.5)}

    return Classifier("plain", forward or halves, ("a", "b"), (4, 4, 3))


def test_memory_does_not_grow_with_the_files(tmp_path, png, monkeypatch):
    """A third are blank and a third unreadable, and all lie in one folder."""
    monkeypatch.setattr(spool, "_RUN", 500)
    monkeypatch.setattr(spool, "_BLOCK", 16)
    monkeypatch.setattr(spool, "_BYTES_IN_MEMORY", 1)
    kinds = [png(np.eye(4, dtype=np.uint8) * 255), png(np.zeros((4, 4), np.uint8)), b""]
    peaks = []
    for count in (1000, 1000, 5000):
        for at in range(count):
            (tmp_path / f"{at:0100}.png").write_bytes(kinds[at % 3])
        tracemalloc.start()
        for at, result in enumerate(classify(plain_model(), tmp_path, 1, Reading(len))):
            assert result.path.endswith(f"{at:0100}.png")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert at == count - 1
    assert peaks[2] - peaks[1] < 4000 * 75  # A name alone takes twice that.


def test_the_next_batch_is_decoded_while_the_model_runs(tmp_path, png):
    (file := tmp_path / "a.png").write_bytes(png(np.eye(4, dtype=np.uint8)))
    decoded, overlapped = threading.Semaphore(0), []

    def forward(images):
        if not overlapped:
            overlapped.append(all(decoded.acquire(timeout=10) for _ in range(2 * len(images))))
        return plain_model().forward(images)

    model = plain_model(forward)
    model.fitted = lambda pixels: decoded.release() or pixels
    assert len([*classify(model, [file] * 3 * model.batch_size, 1, Reading(print))]) == 384
    assert overlapped == [True]
