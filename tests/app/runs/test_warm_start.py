"""`--start-from`, through the command."""

import shutil

import keras
import numpy as np
import pandas as pd
import pytest

from app.runs import Run
from app.train import main

SMALL = "--widths 4 --image-size 12 --epochs 2 --batch-size 12 --protocol center-crops --seed 3"


def train(*flags):
    main([word for flag in flags for word in (flag.split() if type(flag) is str else [str(flag)])])


@pytest.fixture(scope="module")
def cnn(tiny_npz, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first-stage") / "cnn"
    train("--recipe cnn --no-export", SMALL, "--data", tiny_npz, "--out", folder)
    return Run(folder)


@pytest.mark.slow
def test_it_gives_the_run_that_training_both_stages_gives(cnn, tiny_npz, tmp_path):
    source = shutil.copytree(cnn.folder, tmp_path / "secret place/cnn")
    started, whole = Run(tmp_path / "started"), Run(tmp_path / "whole")
    inc2 = "--recipe sicnn-inc2 --classifier-epochs 1"
    train(inc2, "--start-from", source, "--out", started.folder, "--export-to", tmp_path / "out")
    train(inc2, SMALL, "--no-export --data", tiny_npz, "--out", whole.folder)

    weights = (keras.saving.load_model(run.model_path).get_weights() for run in (started, whole))
    assert all(map(np.array_equal, *weights))
    history = pd.read_csv(started.history_path)
    pd.testing.assert_frame_equal(history[:2], pd.read_csv(cnn.history_path))
    assert history["epoch"].tolist() == [1, 2, 3]
    exported = (path for path in started.export_path().rglob("*") if path.is_file())
    assert not any(b"secret place" in path.read_bytes() for path in exported)

    shutil.rmtree(source)
    train("--resume --out", started.folder)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--recipe sicnn", "takes no --start-from"),
        ("--recipe sicnn-inc2-paper", "Use --recipe sicnn-inc2."),
        ("--recipe sicnn-inc2 --widths 8", "--widths is 8, but the run has 4"),
        ("--recipe sicnn-inc2 --split-seed 1", "--split-seed is 1, but the run has 0"),
        ("--recipe sicnn-inc2 --epochs 9", "--classifier flags"),
    ],
)
def test_settings_that_the_first_stage_did_not_have_are_refused(cnn, flags, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        train(flags, "--start-from", cnn.folder)
    assert message in " ".join(capsys.readouterr().err.split())


def test_another_network_or_other_images_are_refused(cnn, tiny_run, tiny_npz, tmp_path, capsys):
    arrays = dict(np.load(tiny_npz))
    arrays["x_test"][0] = arrays["x_train"][0]
    np.savez(tmp_path / "other.npz", **arrays)
    cases = {
        "is a run of sfcnn": [tiny_run.folder],
        "other images or labels": [cnn.folder, "--data", tmp_path / "other.npz"],
    }
    for message, flags in cases.items():
        with pytest.raises(SystemExit, match="2"):
            train("--recipe sicnn-inc2 --out", tmp_path / "run", "--start-from", *flags)
        assert message in " ".join(capsys.readouterr().err.split())
        assert not (tmp_path / "run").exists()
