import json
from pathlib import Path

import pytest

from app.prepare import main


def test_prepare_prints_counts_and_the_folder_of_every_set(tiny_npz, capsys):
    names = ["--class-names", "[bold]a", "b", "c"]
    main(["--data", str(tiny_npz), "--protocol", "center-crops", *names])
    lines = capsys.readouterr().out.splitlines()
    rows = [line.split() for line in lines]
    assert ["class", "train", "validation", "test"] in rows
    assert ["[bold]a", "36", "4", "10"] in rows
    assert ["total", "108", "12", "30"] in rows

    info = json.loads((Path(lines[-1].removeprefix("Records: ")) / "dataset_info.json").read_text())
    assert {split["name"]: sum(split["shardLengths"]) for split in info["splits"]} == {
        "train": 108,
        "validation": 12,
        **{f"test_center_crops_{scale}": 30 for scale in (100, 114, 133)},
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data", "absent.npz"], "absent.npz does not exist"),
        (["--recipe", "nope"], "No recipe is named 'nope'"),
        (["--test-fraction", "20"], "--test-fraction must lie between 0 and 1"),
    ],
)
def test_a_mistake_ends_with_status_2_and_its_cause(flags, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(flags)
    assert stop.value.code == 2
    assert message in capsys.readouterr().err
