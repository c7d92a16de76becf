"""A damaged file of a run ends in a message, never in a traceback."""

import shutil

import pytest

from app import evaluate, export, predict, train
from app.runs import Run

DAMAGE = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: content.rindex(b"\n", 0, -1) + 6],
    "binary": lambda content: bytes(range(256)),
    "other columns": lambda content: b"a,b\n1,2\n",
    "text for numbers": lambda content: content.replace(b"0.", b"x"),
}


@pytest.fixture
def run(tiny_run, tmp_path):
    return Run(shutil.copytree(tiny_run.folder, tmp_path / "run"))


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["scales.csv", "history.csv"])
def test_a_damaged_table_is_named(run, name, damage, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = run.folder / name
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    command = export if name == "scales.csv" else evaluate
    with pytest.raises(SystemExit, match="2"):
        command.main([str(run.folder)])
    assert f"{path} is damaged" in capsys.readouterr().err


def test_a_run_without_its_tables_is_not_trained_again(run, capsys):
    run.scales_path.unlink()
    run.history_path.unlink()
    train.main(["--out", str(run.folder), "--resume"])
    assert "already finished" in capsys.readouterr().err


@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b'{"path": 1}', b"\xff\xfe\x00"])
def test_a_damaged_note_of_the_export_is_named(run, content, capsys):
    (run.folder / "export.json").write_bytes(content)
    with pytest.raises(SystemExit, match="2"):
        predict.main([str(run.folder), "a.png"])
    assert "export.json is damaged" in capsys.readouterr().err


@pytest.mark.slow
def test_a_cache_that_is_deleted_during_training_is_filled_again(tiny_npz, tmp_path, monkeypatch):
    def delete_the_cache(*_):
        shutil.rmtree(tmp_path / "cache")

    monkeypatch.setenv("SCALEPROOF_CACHE", str(tmp_path / "cache"))
    flags = ["--data", str(tiny_npz), "--recipe", "lenet5", "--epochs", "2", "--no-export"]
    flags += ["--protocol", "unscaled", "--out", str(tmp_path / "run"), "--resume"]
    monkeypatch.setattr("app.training.loop._report", delete_the_cache)
    train.main(flags)
    assert len(Run(tmp_path / "run").history()) == 2
