"""The command from end to end, and what becomes of a run that is cut short."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from app import workflow
from app.runs import Run
from app.train import main

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn_plots")]

RUN = Path("runs/shapes-sfcnn")
QUICK = ["--recipe", "lenet5", "--epochs", "1", "--protocol", "center-crops"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def refused(capsys):
    def message(*flags):
        with pytest.raises(SystemExit, match="2"):
            main([str(flag) for flag in flags])
        return capsys.readouterr().err

    return message


def weights(run):
    return keras.saving.load_model(run.model_path).get_weights()


def test_one_command_trains_scores_reports_and_exports(tiny_training, tiny_run, tiny_export):
    history = pd.read_csv(tiny_run.history_path)
    columns = "epoch,loss,accuracy,val_loss,val_accuracy,seconds,images_per_second"
    assert (",".join(history), history["epoch"].tolist()) == (columns, [1, 2, 3])
    assert pd.read_csv(tiny_run.scales_path, index_col="scale")["accuracy"]["100"] > 0.8
    assert tiny_run.report_path.is_file()
    assert tiny_run.is_finished()
    assert tiny_run.export_path() == tiny_export
    assert len(tiny_run.seen()) == 120

    results, notes = ((tiny_training / name).read_text() for name in ("stdout", "stderr"))
    assert results.startswith("Accuracy by scale")
    assert results.endswith("Export: saved_models/shapes-sfcnn/1\n")
    assert "Epoch 3/3" in notes
    assert "Device: " in notes
    assert not any(noise in notes.lower() for noise in ("tensorflow", "absl", "cuda", "robust"))


def test_a_run_cut_short_at_every_stage_ends_as_an_unbroken_one(
    tiny_npz, tiny_run, refused, monkeypatch, capsys
):
    flags = ["--data", str(tiny_npz), "--class-names", *tiny_run.manifest().class_names]
    flags += ["--epochs", "3", "--batch-size", "12"]
    command = [sys.executable, "-m", "app.train", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("Epoch 1/3: loss") for line in process.stderr)
            process.send_signal(signal.SIGSTOP)
            assert "Another process" in refused(*flags, "--resume")
        finally:
            process.kill()
    run = Run.open(RUN)
    assert not run.is_finished()
    (run.checkpoint_folder / ".partial-0123-state.npz").write_bytes(b"PK half written")

    def interrupt(*_):
        raise KeyboardInterrupt

    # Stop again between publishing the export and recording it, the worst moment.
    with monkeypatch.context() as patch:
        patch.setattr(Run, "record_export", interrupt)
        with pytest.raises(SystemExit, match="130"):
            main([*flags, "--resume"])
    notes = capsys.readouterr().err
    assert "Epoch 1/3" not in notes
    assert f"scaleproof train --out {RUN} --resume" in notes

    main(["--out", str(RUN), "--resume"])
    assert run.is_finished()
    assert all(map(np.array_equal, weights(run), weights(tiny_run)))
    assert pd.read_csv(run.history_path)["epoch"].tolist() == [1, 2, 3]
    assert run.scales_path.read_text() == tiny_run.scales_path.read_text()
    assert [path.resolve() for path in Path().glob("saved_models/[!.]*/*")] == [run.export_path()]
    assert list(Path("runs").iterdir()) == [RUN]


def test_resuming_a_finished_run_only_prints_its_result(tiny_run, tiny_training, capsys):
    shutil.copytree(tiny_run.folder, RUN)
    written = Run(RUN).model_path.stat().st_mtime_ns
    main(["--out", str(RUN), "--resume", "--name", "too-late"])
    results, notes = capsys.readouterr()
    assert results.startswith((tiny_training / "stdout").read_text().partition("Run:")[0])
    assert "`scaleproof export`" in notes
    assert Run(RUN).model_path.stat().st_mtime_ns == written
    assert not Path("saved_models").exists()


def test_a_run_is_never_overwritten_or_resumed_as_another(tiny_run, tiny_npz, refused):
    shutil.copytree(tiny_run.folder, RUN)
    assert "already holds a run" in refused("--out", RUN)
    assert "--epochs is 9, but the run has 3" in refused("--out", RUN, "--resume", "--epochs", 9)
    assert "--recipe is cnn" in refused("--out", RUN, "--resume", "--recipe", "cnn")
    arrays = dict(np.load(tiny_npz))
    arrays["x_train"][0, 0, 0] += 1
    np.savez("changed.npz", **arrays)
    assert "not those" in refused("--out", RUN, "--resume", "--data", "changed.npz")
    assert Run(RUN).manifest() == tiny_run.manifest()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data missing.npz", "missing.npz"),
        ("--class-names one two", "--class-names"),
        ("--kernel-sizes 3", "kernel_sizes"),
        ("--name ../up", "name"),
        ("--export-to notes.txt/models", "notes.txt"),
        ("--out notes.txt", "not a folder"),
        ("--out .", "holds other files"),
        ("--recipe lenet5 --learning-rate 1e30 --batch-size 12 --out new", "diverged in epoch 1"),
    ],
)
def test_a_mistake_leaves_nothing_behind(flags, message, tiny_npz, refused):
    Path("notes.txt").touch()
    assert message in refused("--data", tiny_npz, *flags.split())
    assert list(Path().iterdir()) == [Path("notes.txt")]


def test_resuming_nothing_does_not_start_the_default_run(refused):
    assert "no run to resume" in refused("--out", "mistyped", "--resume")


def test_photos_train_into_a_new_folder_and_point_to_stronger_recipes(tiny_npz, capsys):
    arrays = np.load(tiny_npz)
    for index, (image, label) in enumerate(zip(arrays["x_test"], arrays["y_test"], strict=True)):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).resize((70 + index, 60)).save(f"photos/{label}/{index}.png")
    Path("runs/photos-lenet5").mkdir(parents=True)

    main(["--data", "photos", *QUICK, "--zoom", "1", "1.5", "--class-weights", "--no-export"])
    assert capsys.readouterr().err.count("--recipe robust") == 1
    run = Run.open(Path("runs/photos-lenet5-2"))
    manifest = run.manifest()
    assert json.loads(run.manifest_path.read_text())["data"]["data"] == str(
        Path("photos").resolve()
    )
    assert manifest.input_shape == (32, 32, 1)
    assert workflow.prepare_data(manifest.recipe, manifest.data).train.image_shape == (48, 48, 1)
    assert not Path("saved_models").exists()
