import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from app.evaluation.metrics.accuracy import scale_table
from app.evaluation.metrics.comparison import hit_rate
from app.train import parse_flags
from benchmarks.experiments.runner import Step, run_steps
from benchmarks.reproduction import published
from benchmarks.reproduction.collection import stored_answers
from benchmarks.reproduction.steps import CLASS_NAMES, all_steps
from benchmarks.results_page import PAGES, filled
from scaleproof.errors import UserError

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("name", PAGES)
def test_the_results_show_the_committed_figures(name):
    page = (DOCS / name).read_text(encoding="utf-8")
    assert page.count("<!-- table ") == page.count("<!-- end -->") > 0
    assert filled(page, DOCS / "results") == page


def test_the_published_rows_give_the_published_hit_rates():
    for data, rates in published.HIT_RATES.items():
        for metric, rate in rates.items():
            rows = [published.THOUSANDTHS[metric][data, name] for name in ("sfcnn", "lenet5")]
            pooled = metric in ("accuracy", "precision")
            assert "{}/{}".format(*hit_rate(*(row[pooled:] for row in rows))) == rate


def test_every_step_follows_those_it_needs_and_trains_with_valid_flags(tmp_path):
    earlier = set()
    for step in all_steps({"cifar10": "c.npz", "fashion": "f.npz"}, tmp_path):
        assert earlier.issuperset(step.needs)
        assert step.name not in earlier
        earlier.add(step.name)
        if step.words[0] == "train" and not step.needs:
            assert parse_flags(list(map(str, step.words[1:]))).plan.recipe.name in step.name


def test_only_what_is_missing_or_outdated_runs(tiny_run, tiny_npz, tmp_path, capsys):
    run, logs = shutil.copytree(tiny_run.folder, tmp_path / "run"), tmp_path / "logs"
    names = tiny_run.manifest().class_names
    train = ["train", "--out", run, "--resume", "--data", tiny_npz, "--class-names", *names]
    train += ["--batch-size", "12"]
    (later := tmp_path / "later").touch()
    steps = [
        Step("run", [*train, "--epochs", "3"], run / "report.html"),
        Step("later", ["--version"], later, needs=("run",)),
    ]
    run_steps(steps, logs, jobs=2)
    assert "2 of 2 steps are done" in capsys.readouterr().err
    assert not list(logs.iterdir())

    os.utime(later, (0, 0))
    broken = Step("broken", ["no-such-command"], tmp_path / "never")
    with pytest.raises(UserError, match=r"broken\.log"):
        run_steps(
            [broken, Step("after", ["--version"], later, needs=("broken",)), *steps], logs, jobs=1
        )
    assert {log.stem for log in logs.iterdir()} == {"broken", "later"}

    with pytest.raises(UserError, match="--epochs is 15, but the run has 3"):
        run_steps([Step("run", train, run / "report.html")], logs, jobs=1)
    with pytest.raises(UserError, match="started from an earlier broken"):
        run_steps([broken, Step("run", train, run / "report.html", ("broken",))], logs, jobs=1)


def test_a_runs_predictions_read_back_give_its_own_table(tiny_run, monkeypatch):
    monkeypatch.setitem(CLASS_NAMES, "shapes", " ".join(tiny_run.manifest().class_names))
    found = scale_table(stored_answers(tiny_run.folder, "shapes")).drop(columns="model")
    expected = pd.read_csv(tiny_run.scales_path)
    pd.testing.assert_frame_equal(found.astype({"scale": str}), expected)
