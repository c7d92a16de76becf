import dataclasses
import json
import ntpath
import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from app.recipes import PRESETS
from app.runs import Manifest, Plan, Run, new_folder
from pipelines.settings import DataSettings
from scaleproof.errors import UserError


def begun(folder, recipe="sfcnn", seed=0, finished=False):
    run = Run(folder)
    facts = {"fingerprint": "", "class_names": ("=1+1", "猫"), "input_shape": (28, 28, 1)}
    manifest = Manifest(recipe=PRESETS[recipe], seed=seed, published=False, versions={}, **facts)
    run.begin(manifest, {"b": "", "a": "0f"})
    if finished:
        run.model_path.touch()
    return run


@pytest.mark.parametrize("recipe", PRESETS)
def test_every_recipe_is_read_back_as_it_was(recipe, tmp_path):
    run = Run.open(begun(tmp_path, recipe).folder)
    assert run.manifest().recipe == PRESETS[recipe]
    assert run.manifest().class_names == ("=1+1", "猫")
    assert run.seen() == {"a": "0f", "b": ""}


def test_a_missing_damaged_or_newer_run_is_explained(tmp_path):
    with pytest.raises(UserError, match="is not a run"):
        Run.open(tmp_path)
    run = begun(tmp_path)
    run.manifest_path.write_text(json.dumps({"format_version": 99, "recipe": "new"}))
    with pytest.raises(UserError, match="newer scaleproof"):
        run.manifest()
    run.manifest_path.write_text("{")
    with pytest.raises(UserError, match="damaged"):
        run.manifest()


def test_simultaneous_runs_get_folders_of_their_own(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        folders = list(pool.map(new_folder, [tmp_path / "runs/a"] * 8))
    assert {folder.name for folder in folders} == {"a", *(f"a-{n}" for n in range(2, 9))}


def test_one_writer_at_a_time_who_clears_what_a_kill_left(tmp_path):
    (tmp_path / ".partial-1234-model.keras").touch()
    with Run(tmp_path).locked():
        assert not list(tmp_path.glob(".partial*"))
        with pytest.raises(UserError, match="Another process"), Run(tmp_path).locked():
            pass


def test_a_kill_while_the_checkpoint_is_deleted_leaves_a_finished_run(tmp_path, monkeypatch):
    def killed(*_, **__):
        raise KeyboardInterrupt

    run = begun(tmp_path, finished=True)
    run.checkpoint_folder.mkdir()
    (run.checkpoint_folder / "state.npz").touch()
    with monkeypatch.context() as patch:
        patch.setattr("os.rmdir", killed)
        with pytest.raises(KeyboardInterrupt):
            run.finish()
    assert run.is_finished()
    with run.locked():
        assert not list(tmp_path.glob("*checkpoint"))


def test_a_folder_whose_run_never_began_can_be_used_again(tmp_path):
    run = Run(tmp_path)
    with run.locked():
        begun(tmp_path).manifest_path.unlink()
    run.check_vacant()
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(UserError, match="other files"):
        run.check_vacant()


def test_an_export_is_found_after_the_run_moves_alone_or_with_it(tmp_path):
    export = tmp_path / "project/saved_models/a/1"
    export.mkdir(parents=True)
    begun(tmp_path / "project/runs/a").record_export(export)
    alone = (tmp_path / "project/runs/a").rename(tmp_path / "alone")
    assert Run(alone).export_path() == export
    alone.rename(tmp_path / "project/runs/a")
    moved = (tmp_path / "project").rename(tmp_path / "moved")
    assert Run(moved / "runs/a").export_path() == moved / "saved_models/a/1"


def test_an_export_on_another_drive_is_recorded(tmp_path, monkeypatch):
    run = begun(tmp_path / "run")
    (export := tmp_path / "1").mkdir()
    monkeypatch.setattr("os.path.relpath", lambda *_: ntpath.relpath("D:/models/1", "C:/run"))
    run.record_export(export)
    assert run.export_path() == export


@pytest.mark.parametrize("as_on_windows", [False, True])
def test_an_abandoned_run_leaves_no_folder(tmp_path, monkeypatch, as_on_windows):
    def unlink_unless_open(path, *, unlink=os.unlink):
        if str(path) in {file.path for file in psutil.Process().open_files()}:
            raise PermissionError(13, "The file is being used by another process", str(path))
        unlink(path)

    run = begun(tmp_path / "run")
    if as_on_windows:
        monkeypatch.setattr("os.unlink", unlink_unless_open)
    with run.locked():
        run.abandon()
    assert not run.folder.exists()


def test_only_settings_that_change_the_result_conflict(tmp_path):
    manifest = dataclasses.replace(begun(tmp_path).manifest(), precision="bfloat16")
    assert Plan(data=DataSettings("moved.npz")).conflicts(manifest) == []
    assert Plan(seed=3, precision="float32").conflicts(manifest) == [
        "--seed is 3, but the run has 0",
        "--precision is float32, but the run has bfloat16",
    ]
    assert Plan(recipe=PRESETS["cnn"]).conflicts(manifest) == [
        "--recipe is cnn, but the run has sfcnn"
    ]


def test_a_repeated_command_finds_its_own_unfinished_run(tmp_path):
    def found(seed):
        run = Run.find(Plan(seed=seed), tmp_path / "a")
        return run and run.name

    assert found(0) is None
    begun(tmp_path / "a", seed=1, finished=True)
    assert (found(0), found(1)) == (None, "a")
    begun(tmp_path / "a-2")
    begun(tmp_path / "a-10")
    begun(tmp_path / "a-11", finished=True)
    begun(tmp_path / "a-12", seed=2)
    begun(tmp_path / "a-paper")
    assert (found(0), found(1), found(2)) == ("a-10", "a", "a-12")
