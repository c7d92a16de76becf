"""`--cluster` gives one machine's results, on a real Ray cluster in which a worker is killed."""

import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from app.inference.loading import load_classifier
from app.inference.settings import ForeignSettings
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from scaleproof.inference.files import CORNERS
from tests import squares
from tests.app.inference.test_files import run
from tests.app.striped_squares import edge_detector, scene
from tests.clips import write_clip
from tests.namespaces import isolated

pytest.importorskip("ray")
TRAIN = "--backbone backbone.keras --fine-tune 0 --image-size 32 --batch-size 8 --epochs 1"
TRAIN += " --precision float32 --no-near-duplicates --no-mirror --no-scan --no-export --views 2"


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn_plots")
def test_results_equal_one_machines(colours, finder, colour_model, tmp_path, monkeypatch, capfd):
    launcher = [
        *isolated("--mount-proc"),
        sys.executable,
        Path(__file__).with_name("on_two_nodes.py"),
    ]
    (alone := tmp_path / "alone").mkdir()
    monkeypatch.chdir(alone)
    for seed in range(48):
        (folder := Path("photos", "ab"[seed % 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(scene(seed)[0]).save(folder / f"{seed}.png")
    shutil.copy("photos/a/0.png", "last.png")
    write_clip("clip.mp4", 150)
    boxes = []
    for at in range(12):
        Image.fromarray(squares.photo([(9 * at, 50, at % 2, 200)])).save(f"{at}.png")
        split = "test" if at > 3 else "train"
        boxes.append((f"{at}.png", squares.NAMES[at % 2], split, 9 * at, 50, 9 * at + 12, 62))
    pd.DataFrame(boxes, columns=["path", "label", "split", *CORNERS]).to_csv(
        "boxes.csv", index=False
    )
    edge_detector().save("backbone.keras")
    colour_model((0, 1)).save("foreign.keras")
    commands = [
        f"predict {colours.export_path()} photos clip.mp4 last.png --every 0.04 --out rows.csv",
        f"train --data photos --out run --protocol unscaled {TRAIN}",
        f"evaluate {finder.export_path()} --data boxes.csv --protocol photos --out objects",
        "evaluate run foreign.keras --vote --pixel-range 0 255 --class-order a b --out scores",
    ]
    commands = [command.split() for command in commands]
    shutil.copytree(alone, spread := tmp_path / "spread")
    monkeypatch.setenv("SCALEPROOF_CACHE", str(spread / "cache"))
    with (
        (spread / "stdout").open("w") as stdout,
        subprocess.Popen([*launcher, json.dumps(commands)], cwd=spread, stdout=stdout) as cluster,
    ):
        try:
            monkeypatch.setenv("SCALEPROOF_CACHE", str(alone / "cache"))
            for command, *flags in commands:
                importlib.import_module(f"app.{command}").main(flags)
            status = cluster.wait(600)
        finally:
            cluster.kill()

    errors = capfd.readouterr().err
    assert status == 0, errors[-4000:]
    assert (spread / "stdout").read_text() == ""  # Ray's own reports went to standard error.
    assert "A worker could not find /proc/self/fd/900" in errors
    predicting, training, *scoring = json.loads((spread / "maps.json").read_text())
    assert predicting == 1
    assert training >= 3  # The features of two splits, and the scoring.
    assert min(scoring) >= 1
    assert len(pd.read_csv(spread / "rows.csv")) == 48 + 150 + 1
    tables = ("rows.csv", "run/predictions.csv", "scores/predictions.csv", "objects/objects.csv")
    for table in tables:
        expected, found = (pd.read_csv(each / table) for each in (alone, spread))
        pd.testing.assert_frame_equal(found, expected, atol=1e-5)


def test_models_and_arrays_reach_a_worker_without_their_files(colour_model, tiny_npz, tmp_path):
    """A SavedModel from elsewhere, an ONNX file with its weights beside it, and an .npz source."""
    from ray import cloudpickle

    colour_model().export(tmp_path / "saved", verbose=False)
    shutil.copytree(Path(__file__).parent / "inference/pytorch", tmp_path / "pytorch")
    settings, source = ForeignSettings(pixel_range=(0, 1)), open_source(DataSettings(str(tiny_npz)))
    models = [load_classifier(tmp_path / x, settings) for x in ("saved", "pytorch/default.onnx")]
    pickled = cloudpickle.dumps((source, models))
    shutil.rmtree(tmp_path)
    copied_source, copies = cloudpickle.loads(pickled)
    np.testing.assert_array_equal(copied_source.load(7, 1), source.load(7, 1))
    for model, copy in zip(models, copies, strict=True):
        images = np.random.default_rng(0).integers(0, 256, (2, *model.input_shape), np.uint8)
        np.testing.assert_array_equal(copy.probabilities(images), model.probabilities(images))


@pytest.mark.parametrize("address", ["local", "", "nowhere:port"])
def test_no_cluster_is_started_for_a_wrong_address(colours, capsys, address):
    status, out, err = run(capsys, colours.folder, "a.png", "--cluster", address)
    assert (status, out) == (2, "")
    assert "Cannot join the Ray cluster" in err


def test_ray_and_pyav_are_imported_only_when_needed():
    modules = "import sys, app.predict, app.predicting.writing; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", modules], capture_output=True, check=True).stdout
    assert not {b"ray", b"av"} & set(loaded.split())
