import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest

from app import export
from app.exporting import exporter, graph
from app.exporting.exporter import export_run
from app.exporting.versions import check_target
from app.recipes import preset
from app.runs import ExportSettings, Run
from pipelines.settings import DataSettings
from scaleproof.errors import UserError
from scaleproof.inference import exports
from scaleproof.inference.exports import find_export
from scaleproof.inference.predictor import Predictor


@pytest.fixture
def run(colours, tmp_path):
    return Run(shutil.copytree(colours.folder, tmp_path / "my run"))


@pytest.fixture
def root(tmp_path):
    return tmp_path / "exports [ü]"


def visible(root):
    return {name: list(found) for name, found in exports.models(root).items()}


def test_only_an_explicit_name_adds_a_version(run, root, capsys):
    for flags in ([], [], ["--name", "my-run"]):
        export.main([str(run.folder), "--export-to", str(root), *flags])
    printed = capsys.readouterr().out.splitlines()
    assert printed == [str(root / end) for end in ("my-run/1", "my-run-2/1", "my-run/2")]
    assert exports.find_version(run.folder) == root / "my-run/2"
    assert find_export(run, root) == root / "my-run/2"


def test_the_export_describes_itself(make_run, tmp_path):
    run = make_run(tmp_path / "run", classes=("a", "b"), shape=(8, 8, 1), fit="pad")
    run.scales_path.write_text(
        "protocol,scale,images,accuracy,accuracy_low,accuracy_high,precision,recall\n"
        "seven-scales,50,4,0.25,0,1,0,0\nseven-scales,all,4,1,0,1,0,0\n"
    )
    version = export_run(run, export_to=tmp_path / "exports")
    assert json.loads((version / "assets.extra/model.json").read_text()) == {
        "format_version": 2,
        "class_names": ["a", "b"],
        "input_shape": [8, 8, 1],
        "fit": "pad",
        "recipe": "lenet5",
        "run_id": run.manifest().run_id,
        "accuracy_by_scale": {"seven-scales": {"50": 0.25, "all": 1.0}},
        "reads_originals": False,
        "scans": False,
        "detection": None,
    }
    assert Run(version / exports.RUN_FOLDER).seen().keys() == {"aa", "bb"}

    wide = np.full((1, 8, 4, 1), 200, np.uint8)
    padded = np.pad(wide, ((0, 0), (0, 0), (2, 2), (0, 0)))
    expected = keras.saving.load_model(run.model_path)(padded)
    np.testing.assert_allclose(Predictor(version).probabilities(wide), expected, atol=1e-5)


def test_an_export_names_no_folder_of_the_machine_that_made_it(run, root, tmp_path):
    (backbone := tmp_path / "backbone.keras").touch()
    data, recipe = DataSettings(str(tmp_path / "photos")), preset("plain", str(backbone))
    target = ExportSettings(export_to=root)
    run.write_manifest(replace(run.manifest(), data=data, recipe=recipe, export=target))
    version = export_run(run, export_to=root)
    content = b"".join(file.read_bytes() for file in version.rglob("*") if file.is_file())
    assert b"backbone.keras" in content
    for folder in (tmp_path.name, str(Path(graph.__file__).parent)):
        assert folder.encode() not in content


def test_a_run_that_cannot_be_written_to_is_still_exported(run, root, capsys):
    (run.folder / "export.json").unlink()
    (run.folder / "export.json").mkdir()  # Unlike permissions, this also stops a superuser.
    export.main([str(run.folder), "--export-to", str(root)])
    assert "Cannot note the export" in capsys.readouterr().err
    assert visible(root) == {"my-run": [1]}


def test_a_folder_that_cannot_be_read_hides_no_model(root, monkeypatch):
    for folder in ("lost+found", "model/1"):
        (root / folder).mkdir(parents=True)
    iterdir = Path.iterdir

    def guarded(folder):
        if folder.name == "lost+found":
            raise PermissionError
        return iterdir(folder)

    monkeypatch.setattr(Path, "iterdir", guarded)
    assert visible(root) == {"model": [1]}


def test_a_version_with_other_classes_or_channels_is_refused(colours):
    root, classes = colours.export_path().parents[1], colours.manifest().class_names
    check_target(ExportSettings(True, "colours", root), classes, 3)
    with pytest.raises(UserError, match="classes"):
        check_target(ExportSettings(True, "colours", root), classes[::-1], 3)
    with pytest.raises(UserError, match="3-channel"):
        check_target(ExportSettings(True, "colours", root), classes, 1)


def test_a_broken_version_is_passed_over_but_a_strangers_model_is_not(run, root, colours):
    (root / "live/7").mkdir(parents=True)
    with pytest.raises(UserError, match="from elsewhere"):
        export_run(run, name="live", export_to=root)
    shutil.copytree(colours.export_path(), root / "live/1")
    assert export_run(run, name="live", export_to=root) == root / "live/8"


def test_pixels_that_are_not_uint8_are_refused_rather_than_cast(colours):
    with pytest.raises(TypeError, match="uint8"):
        Predictor.open(colours.folder).probabilities(np.full((1, 12, 16, 3), 0.5))


@pytest.mark.parametrize("name", ["", "..", "../up", "/root", "a/b", ".hidden", "a:b", "x" * 300])
def test_a_name_stays_inside_the_folder(run, root, name):
    with pytest.raises(UserError, match="cannot name a model"):
        export_run(run, name=name, export_to=root)
    assert not root.exists()


def test_mistakes_are_named_before_anything_is_written(run, root):
    with pytest.raises(UserError, match="not a folder"):
        export_run(run, export_to=run.model_path / "below")
    run.model_path.write_bytes(run.model_path.read_bytes()[:500])
    with pytest.raises(UserError, match="damaged"):
        export_run(run, export_to=root)
    run.model_path.unlink()
    with pytest.raises(UserError, match="--resume"):
        export_run(run, export_to=root)
    assert not root.exists()


def test_an_export_that_differs_from_the_keras_model_is_not_published(run, root, monkeypatch):
    def slightly_wrong(model, batch_size):
        copy = keras.models.clone_model(model)
        copy.set_weights([weight * 1.001 for weight in model.get_weights()])
        return copy

    monkeypatch.setattr("app.inference.trained.for_inference", slightly_wrong)
    with pytest.raises(UserError, match="differs from the Keras model"):
        export_run(run, export_to=root)
    assert [path for path in root.rglob("*") if path.name != ".lock"] == []


def test_two_exporters_at_once_get_a_version_each(run, root):
    with ThreadPoolExecutor(2) as pool:
        both = list(pool.map(lambda _: export_run(run, name="live", export_to=root), range(2)))
    assert sorted(Predictor(version).name for version in both) == ["live/1", "live/2"]


def test_the_loser_of_a_race_for_a_name_is_checked_again(make_run, run, root, monkeypatch):
    rival, draft = make_run(root.with_name("rival"), classes=("x", "y")), exporter.draft

    def after_the_rival(folder):
        monkeypatch.setattr(exporter, "draft", draft)
        export_run(rival, name="live", export_to=root)
        return draft(folder)

    monkeypatch.setattr(exporter, "draft", after_the_rival)
    with pytest.raises(UserError, match="classes"):
        export_run(run, name="live", export_to=root)
    assert visible(root) == {"live": [1]}


HALF_AN_EXPORT = """
import pathlib, sys, time
from app.exporting.versions import draft
with draft(pathlib.Path(sys.argv[1])) as folder:
    (folder / "saved_model.pb").write_bytes(b"half")
    (folder / "leftover").touch()
    print(flush=True)
    time.sleep(120)
"""


def test_a_killed_exporter_leaves_no_version_and_blocks_nobody(run, root):
    command = [sys.executable, "-c", HALF_AN_EXPORT, root]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        os.kill(process.pid, signal.SIGKILL)
    assert visible(root) == {}
    export_run(run, name="live", export_to=root)
    assert visible(root) == {"live": [1]}
    assert not list(root.rglob("leftover"))


def test_a_newer_format_and_a_replaced_export_are_refused(run, root, colours):
    version = shutil.copytree(colours.export_path(), root / "model/1")
    run.record_export(version)
    card = version / exports.CARD_FILE
    card.write_text(json.dumps(json.loads(card.read_text()) | {"run_id": "another"}))
    with pytest.raises(UserError, match="moved or replaced"):
        Predictor.open(run.folder)
    card.write_text('{"format_version": 4}')
    with pytest.raises(UserError, match="Upgrade"):
        Predictor.open(version)


@pytest.mark.parametrize("room", [10, 2000])
def test_a_full_disk_is_named_and_leaves_no_version(run, root, room):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with pytest.raises(UserError, match=r"Cannot export to .*File too large"):
            export_run(run, export_to=root)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [path.name for path in root.iterdir()] == [".lock"]
