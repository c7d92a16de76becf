import io
import logging
from dataclasses import replace

from rich.console import Console
from rich.text import Text

from app.tuning import report
from app.tuning.trials import SearchRecord, Trial


def test_a_terminal_shows_the_leaders_whole_and_each_end_is_noted_once(
    sampler_for, monkeypatch, caplog, tmp_path
):
    screen = io.StringIO()
    terminal = Console(file=screen, force_terminal=True, width=80, soft_wrap=True, _environ={})
    monkeypatch.setattr(report, "stderr", terminal)
    space = sampler_for().space
    first = Trial(1, space.baseline, 9, 111_128, status="completed", score=0.25)
    trials = (first, replace(first, number=2, score=0.5), Trial(3, space.baseline, 9, 111_128))
    start = SearchRecord(fingerprint="", trials=(first,))

    with (
        caplog.at_level(logging.INFO, "app"),
        report.leaderboard(space, start, tmp_path / "trials.csv") as show,
    ):
        show(replace(start, trials=trials))
        lines = Text.from_ansi(screen.getvalue()).plain.splitlines()
        show(replace(start, trials=trials))

    rows = [line.split() for line in lines if "signed_max" in line]
    assert [(row[0], row[-1]) for row in rows] == [
        ("2", "50.00%"),
        ("1", "25.00%"),
        ("3", "waiting"),
    ]
    assert [message[:18] for message in caplog.messages] == ["Trial 2/20: 50.00%"]
