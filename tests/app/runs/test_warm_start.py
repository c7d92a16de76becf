"""`--start-from`, through the command."""

import shutil
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from app import workflow
from app.evaluation.scoring.selection import choose_images
from app.exporting.exporter import _without_paths
from app.models.loading import load_trained
from app.recipes.lookup import preset
from app.runs import Run
from app.train import main, parse_flags
from app.training import new_model
from app.training.building import working_copy
from app.training.calibration import calibrate
from app.training.checkpoints import Checkpoint
from app.training.transfer import transferred
from pipelines.records.prepared import PreparedData
from pipelines.settings import DataSettings
from pipelines.sources import open_source

pytestmark = pytest.mark.usefixtures("undrawn_plots")
RELEASED = Path(__file__).parents[2] / "released/v1.zip"
SMALL = "--widths 4 --image-size 12 --epochs 2 --batch-size 12 --protocol unscaled --seed 3"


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
    train(inc2, "--start-from", source, "--out", started.folder, "--no-export")
    train(inc2, SMALL, "--no-export --data", tiny_npz, "--out", whole.folder)

    weights = (keras.saving.load_model(run.model_path).get_weights() for run in (started, whole))
    assert all(map(np.array_equal, *weights))
    history = pd.read_csv(started.history_path)
    pd.testing.assert_frame_equal(history[:2], pd.read_csv(cnn.history_path))
    assert history["epoch"].tolist() == [1, 2, 3]
    assert "secret place" not in _without_paths(started.manifest()).to_json()

    shutil.rmtree(source)
    train("--resume --out", started.folder)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--recipe sfcnn", "--recipe is sfcnn, another network"),
        ("--recipe sicnn", "--recipe is sicnn, but the run has cnn; --column-sizes is 3 5 7"),
        ("--widths 8", "do not fit: --widths is 8, but the run has 4."),
        ("--image-size 11", "--image-size is 11, but the run has 12x12"),
        ("--raw-pixels", "--raw-pixels is"),
        ("--backbone hf://timm/other", "--backbone is hf://timm/other"),
        ("--recipe sicnn-inc2-paper", "Use --recipe sicnn-inc2."),
        ("--recipe sicnn-inc2 --widths 8", "--widths is 8, but the run has 4"),
        ("--recipe sicnn-inc2 --split-seed 1", "--split-seed is 1, but the run has 0"),
        ("--recipe sicnn-inc2 --epochs 9", "--classifier flags"),
    ],
)
def test_settings_that_do_not_fit_the_run_are_refused(cnn, flags, message, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        train(flags, "--start-from", cnn.folder, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert message in " ".join(capsys.readouterr().err.split())


def test_another_network_or_other_images_are_refused(cnn, tiny_npz, tmp_path, capsys):
    arrays = dict(np.load(tiny_npz))
    arrays["x_test"][0] = arrays["x_train"][0]
    np.savez(tmp_path / "other.npz", **arrays)
    shutil.unpack_archive(RELEASED, tmp_path)
    cases = {
        "is a run of robust": [tmp_path / "runs/finished"],
        "has no model yet": [tmp_path / "runs/killed"],
        "is an export": [tmp_path / "saved_models/finished"],
        "other images or labels": [cnn.folder, "--data", tmp_path / "other.npz"],
    }
    for message, flags in cases.items():
        with pytest.raises(SystemExit, match="2"):
            train("--recipe sicnn-inc2 --out", tmp_path / "run", "--start-from", *flags)
        assert message in " ".join(capsys.readouterr().err.split())
        assert not (tmp_path / "run").exists()


def write_photos(folder, names, count=10, brightest=255):
    for name in names:
        (folder / name).mkdir(parents=True)
        random = np.random.default_rng([*name.encode(), brightest])
        for number in range(count):
            blobs = Image.fromarray(random.integers(0, brightest, (6, 6, 3), dtype=np.uint8))
            blobs.resize((24, 24), Image.BICUBIC).save(folder / name / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def old_and_new(tmp_path_factory):
    """Data of other brightness, whose shared classes have other labels."""
    root = tmp_path_factory.mktemp("photos")
    folders = write_photos(root / "old", "bcd"), write_photos(root / "new", "acez", brightest=90)
    settings = [DataSettings(data=str(folder)) for folder in folders]
    return [PreparedData(open_source(each), each, (24, 24, 3)) for each in settings]


@pytest.mark.parametrize(
    ("name", "on_backbone"),
    [("sfcnn", False), ("cnn", False), ("robust", False), ("robust", True)],
)
def test_the_new_model_begins_with_the_old_ones_logits(name, on_backbone, old_and_new, tmp_path):
    backbone = tmp_path / "backbone.keras"
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(4, 3, 4)]
    keras.Sequential([keras.Input((None, None, 3)), *layers]).save(backbone)
    recipe, (old, new) = preset(name, str(backbone) if on_backbone else None), old_and_new
    recipe = replace(recipe, augmentation=replace(recipe.augmentation, check_mirror=False))
    trained, random = new_model(recipe, old), np.random.default_rng(0)
    for weight in trained.weights:
        weight.assign(weight + random.normal(0, 0.03, weight.shape).astype("float32"))
    images = random.uniform(0, 255, (2, 24, 24, 3)).astype("float32")
    expected = trained.look(images)["logits"][:, 1]
    calibrate(trained, old)
    trained.save(tmp_path / "old.keras")

    model = transferred(load_trained(tmp_path / "old.keras"), old.class_names, recipe, new, seed=1)
    for each in (model, working_copy(model, recipe, new, 1, "float32")):
        np.testing.assert_allclose(each.look(images)["logits"][:, 1], expected, 1e-4, 1e-6)
    if on_backbone:  # a scout that learns from boxes relies on the first value
        assert model.scale_line == new_model(recipe, new).scale_line != trained.scale_line


def test_how_the_old_data_was_read_holds_only_for_that_data(cnn):
    own, other = (
        parse_flags(["--start-from", str(cnn.folder), *flags]).plan
        for flags in ([], ["--data", "photos", "--epochs", "7"])
    )
    assert (own.data, own.protocols) == (cnn.manifest().data, ("unscaled",))
    assert (other.data, other.protocols) == (DataSettings(data="photos", image_size=12), ())
    assert (other.seed, other.recipe.network.widths, other.recipe.schedule.epochs) == (3, (4,), 7)


@pytest.mark.slow
def test_a_killed_run_resumes_without_the_run_that_it_began_from(cnn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = shutil.copytree(cnn.folder, tmp_path / "secret place/cnn")
    flags = ("--start-from", source, "--data", write_photos(tmp_path / "new", "01z"))
    flags += ("--protocol unscaled",)
    train(*flags, "--out whole --no-export")
    save = Checkpoint.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_and_stop)
        with pytest.raises(SystemExit, match="130"):
            train(*flags)
    shutil.rmtree(source)
    train(*flags, "--resume")

    whole, resumed = Run(Path("whole")), Run(Path("runs/new-cnn"))
    weights = (load_trained(run.model_path).get_weights() for run in (whole, resumed))
    assert all(map(np.array_equal, *weights))
    assert resumed.manifest().input_shape == (12, 12, 1)
    assert resumed.seen().keys() > cnn.seen().keys()
    exported = (path for path in resumed.export_path().rglob("*") if path.is_file())
    assert not any(b"secret place" in path.read_bytes() for path in exported)


def test_copies_of_what_a_released_run_saw_are_not_scored(tmp_path, monkeypatch, caplog):
    shutil.unpack_archive(RELEASED, tmp_path)
    monkeypatch.chdir(tmp_path)
    earlier = Run(Path("runs/finished"))
    earlier.write_manifest(
        replace(stored := earlier.manifest(), data=stored.data.at("photos/labels.csv"))
    )
    unseen = {Path(source).stem for source in pd.read_csv("runs/finished/predictions.csv").source}
    write_photos(Path("new"), ("red", "green", "violet"), count=20)
    for photo in Path("photos").glob("[rg]*.png"):
        if photo.stem not in unseen:
            Image.open(photo).save(f"new/{photo.stem.partition('-')[0]}/copy-{photo.stem}.jpg")
    plan = parse_flags(["--start-from", "runs/finished", "--data", "new", "--no-mirror"]).plan

    def stop(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(workflow, "fit", stop)  # what is scored is settled by then
    with caplog.at_level("INFO"), pytest.raises(KeyboardInterrupt):
        workflow.train(plan, Path("next"))

    data = workflow.prepare_data(plan.recipe, plan.data)
    drawn = data.rows("test")["source"]
    scored = choose_images(data, [Run(Path("next"))])[0].examples["source"]
    assert drawn.str.contains("copy").any()
    assert set(scored) == set(drawn[~drawn.str.contains("copy")])
    assert "Dropping the classes that this data lacks: 'blue'" in caplog.text
