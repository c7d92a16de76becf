"""One real search that loses its chief, a worker and its retraining, and the command's refusals."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest

from app.runs import Run
from app.tune import main, parse_flags
from app.tuning.pool import HOST, NAME, PORT
from app.tuning.trials import Search
from scaleproof.inference.predictor import Predictor
from tests.app.phone import check_on_a_phone

pytestmark = pytest.mark.slow

# Four trials: the paper's pyramid, which is over the cap, and one small stack at three rates.
NARROWED = shlex.split(
    "--try-factors 4 --try-kernel-sizes 22 --try-filters 2 --try-interpolation nearest "
    "--try-gradient exact --try-learning-rate 0.001 0.003 1e30 --max-parameters 95000 "
    "--trials 10 --epochs 1 --final-epochs 2 --batch-size 12 --split-seed 505"
)

# A test run in the background of a shell hands down an ignored SIGINT.
TUNE = "import signal as s, app.tune; s.signal(s.SIGINT, s.default_int_handler); app.tune.main()"


def start(folder, *flags, **variables):
    with (folder / "stderr").open("a") as errors:
        return psutil.Popen(
            [sys.executable, "-c", TUNE, *map(str, flags)],
            cwd=folder,
            env=os.environ | variables,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            start_new_session=True,
        )


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.01)


def survivors(processes):
    """Those that still run after a generous wait. A container's first process may reap nothing."""

    def runs(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 60
    while any(map(runs, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return list(filter(runs, processes))


@pytest.fixture(scope="module")
def story(tmp_path_factory, tiny_npz):
    home = tmp_path_factory.mktemp("tune")
    folder = Search(home / "runs/shapes-sfcnn-search")
    seen = SimpleNamespace(home=home, folder=folder)
    cache = {"SCALEPROOF_CACHE": str(home / "cache")}
    started = []

    def statuses():
        return [trial.status for trial in folder.manifest().trials] if folder.exists() else []

    try:
        # A chief with its own worker is killed in the second trial.
        started.append(chief := start(home, "--data", tiny_npz, *NARROWED, **cache))
        wait_until(lambda: statuses() == ["completed", "running"], chief)
        seen.listening = [each.laddr.ip for each in chief.net_connections() if not each.raddr]
        workers = chief.children(recursive=True)
        chief.kill()
        seen.workers, seen.orphans = len(workers), survivors(workers)
        seen.first_trial = folder.manifest().trials[0]
        seen.early_records = b"".join(map(Path.read_bytes, (home / "cache").rglob("*.tfrecord")))
        (folder.folder / ".partial-0000-search.json").write_text('{"plan": {')  # a write cut short

        # It resumes with no worker of its own. Another process joins, whose worker is killed.
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = cache | {HOST: "127.0.0.1", PORT: str(free.getsockname()[1])}
        resume = ("--out", folder.folder, "--resume", "--workers", 0)
        started.append(chief := start(home, *resume, **address, **{NAME: "chief"}))
        started.append(guest := start(home, **address, **{NAME: "tuner0"}))
        wait_until(lambda: statuses()[2:] == ["running"], chief)
        guest.children()[0].kill()

        # The guest leaves, and Ctrl-C comes while the winner is retrained.
        wait_until(lambda: guest.poll() is not None, chief)
        wait_until(Run(folder.folder / "best").manifest_path.exists, chief)
        os.killpg(chief.pid, signal.SIGINT)
        seen.statuses = chief.wait(120), guest.wait(120)
    finally:
        for process in started:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        print((home / "stderr").read_text())

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        patch.setattr("app.evaluation.run_scores.write_report", lambda *_: None)  # of the two runs
        patch.setenv("SCALEPROOF_CACHE", cache["SCALEPROOF_CACHE"])
        main(["--data", str(tiny_npz), *NARROWED, "--resume"])
    seen.trials = pd.read_csv(folder.folder / "trials.csv")
    return seen


def test_the_chief_listens_on_loopback_and_its_worker_dies_with_it(story):
    assert {ip.removeprefix("::ffff:") for ip in story.listening} == {"127.0.0.1"}
    assert (story.workers, story.orphans) == (1, [])


def test_a_finished_trial_outlives_the_chief(story):
    assert story.folder.manifest().trials[0] == story.first_trial
    assert not list(story.folder.folder.glob(".partial*"))


def test_a_killed_workers_trial_is_run_again_and_a_diverging_one_fails(story):
    trials = story.trials
    assert trials["workers_lost"].tolist() == [0, 0, 1, 0]
    assert trials["kernel_sizes"].tolist() == ["22 15 3", "22", "22", "22"]
    diverging = trials["learning_rate"] == 1e30
    assert trials["status"].tolist() == np.where(diverging, "failed", "completed").tolist()
    assert trials["score"].isna().equals(diverging.rename("score"))
    assert "diverged" in trials["message"][diverging].item()


def test_a_guest_leaves_when_the_search_is_over_and_ctrl_c_says_how_to_go_on(story):
    said = (story.home / "stderr").read_text()
    assert story.statuses == (130, 0)
    assert "To go on: scaleproof tune --out" in said
    assert "Traceback" not in said


def test_no_test_record_exists_during_the_search(story):
    """A record holds its image's name, which begins with its split in the file."""
    assert b"train/" in story.early_records
    assert b"test/" not in story.early_records


def test_the_winner_and_the_paper_are_retrained_alike_and_compared(story):
    allowed = story.trials[1:]
    best, paper = (
        Run(path).manifest().recipe
        for path in (story.folder.folder / "best", story.folder.folder / "baseline")
    )
    assert best.schedule.learning_rate == allowed["learning_rate"][allowed["score"].idxmax()]
    assert (best.network.factors, paper.network.factors) == ((4,), (4, 2, 1))
    assert best.schedule.epochs == paper.schedule.epochs == 2

    comparison = pd.read_csv(story.folder.folder / "comparison.csv")
    for column, path in (
        ("winner", story.folder.folder / "best"),
        ("baseline", story.folder.folder / "baseline"),
    ):
        assert np.allclose(comparison[column], pd.read_csv(path / "scales.csv")["accuracy"])
    page = story.folder.report_path.read_text().replace("&#39;", "'")
    assert "The winner against the paper's pyramid" in page
    assert page.count("data:image/png") == 2


def test_the_report_can_be_read_on_a_phone(story, browser):
    check_on_a_phone(browser, story.folder.report_path)


def test_the_winner_is_exported_once_and_predicts(story, monkeypatch, capsys):
    monkeypatch.chdir(story.home)
    main(["--out", str(story.folder.folder), "--resume"])
    assert "Export: saved_models/shapes-sfcnn-search/1" in capsys.readouterr().out
    (version,) = story.home.glob("saved_models/[!.]*/*")
    probabilities = Predictor.open(version).probabilities(np.zeros((2, 40, 30, 1), np.uint8))
    assert probabilities.sum(1) == pytest.approx([1, 1], abs=1e-5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "already holds a search"),
        (["--resume", "--try-filters", "3"], "--try-filters is 3, but the search has 2"),
        (["--resume", "--split-seed", "1"], "--split-seed is 1"),
    ],
)
def test_a_search_is_never_overwritten(story, capsys, flags, message):
    before = story.folder.manifest_path.read_bytes()
    with pytest.raises(SystemExit, match="2"):
        main(["--out", str(story.folder.folder), *flags])
    assert message in capsys.readouterr().err
    assert story.folder.manifest_path.read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--trials 0", "--trials must be"),
        ("--workers 0", "--workers must be from 1"),
        ("--recipe lenet5 --try-stacks 2", "does not apply"),
        ("--try-filters 2 --try-stacks 1 --max-parameters 10", "The smallest has"),
        ("--name a/b", "name"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(
    tiny_npz, tmp_path, capsys, flags, message
):
    with pytest.raises(SystemExit, match="2"):
        main(["--data", str(tiny_npz), "--out", str(tmp_path / "search"), *flags.split()])
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_flags_reach_the_recipe_and_the_search():
    flags = parse_flags(
        ["--recipe", "sicnn", "--widths", "8", "8", "--try-flip", "no", "--algorithm", "hyperband"]
    )
    assert flags.plan.recipe.network.widths == (8, 8)
    assert (flags.plan.search.algorithm, flags.plan.search.narrowing.try_flip) == (
        "hyperband",
        ("no",),
    )


def test_help_needs_no_tensorflow():
    check = "import sys, app.tune; sys.exit('tensorflow' in sys.modules or 'keras' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
