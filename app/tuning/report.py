"""A search for people: `trials.csv`, the live leaderboard and the report."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pandas as pd
from rich.live import Live

from app.console import drawn
from app.evaluation.metrics.comparison import gains
from app.evaluation.predictions import read_predictions
from app.evaluation.report.display import gains_for_display
from app.reporting.page import write_page
from app.reporting.plots import plot_by_scale
from app.reporting.style import Plot, legend, panels, percent_axis, series
from app.reporting.tables import formatted, write_csv
from app.runs import Run
from app.tuning.spaces import Space
from app.tuning.trials import Search, SearchRecord, Trial, ranked, winner
from pipelines.records.prepared import PreparedData
from scaleproof.progress import stderr
from scaleproof.wording import counted

_COLUMNS = ("epochs", "parameters", "status", "score", "seconds", "workers_lost", "message")
# So that a pyramid's row fits in 80 columns.
_SHORT = {"trial": "#", "kernel sizes": "kernels", "interpolation": "upscale", "parameters": "size"}
_log = logging.getLogger(__name__)


def trials_table(space: Space, trials: Sequence[Trial]) -> pd.DataFrame:
    return pd.DataFrame(
        {"trial": each.number}
        | space.settings(each.values)
        | {c: getattr(each, c) for c in _COLUMNS}
        for each in trials
    )


def for_display(space: Space, trials: Sequence[Trial]) -> pd.DataFrame:
    """The same trials for people. One that has no score shows its status."""
    table = trials_table(space, trials)
    scores = table["score"].apply(formatted, pattern="{:.2%}")
    scores += ["" if trial.can_win else " (outside the limits)" for trial in trials]
    table["learning_rate"] = table["learning_rate"].map("{:g}".format)
    table["parameters"] = table["parameters"].map("{:,}".format)
    table["score"] = scores.where(table["status"] == "completed", table["status"])
    table = table.drop(columns=["status", "seconds", "workers_lost", "message"])
    return table.rename(columns=lambda name: name.replace("learning_", "").replace("_", " "))


@contextmanager
def leaderboard(space: Space, start: SearchRecord, path: Path) -> Iterator[Callable]:
    """Yield a function that logs each trial's end, and redraws the CSV file and the leaders."""
    live = Live(console=stderr, transient=True, auto_refresh=False, redirect_stdout=False)
    is_live = stderr.is_terminal and _log.isEnabledFor(logging.INFO)
    ended, shown = {trial.number for trial in start.trials if trial.is_over}, None

    def show(record: SearchRecord) -> None:
        nonlocal shown
        if record is shown or not (shown := record).trials:
            return
        write_csv(trials_table(space, record.trials), path)
        for trial in (each for each in record.trials if each.is_over and each.number not in ended):
            ended.add(trial.number)
            row, leader = for_display(space, [trial]).iloc[0], winner(record.trials)
            said = ", ".join(f"{name} {cell}" for name, cell in row[1:-1].items() if cell)
            news = trial.message or (f"Trial {leader.number} leads." if leader else "")
            _log.info(
                f"Trial {trial.number}/{record.search.trials}: {row['score']} ({said}). {news}"
            )
        listed = [*ranked(record.trials)[:10], *(t for t in record.trials if not t.is_over)]
        if is_live and listed:
            table = for_display(space, listed).rename(columns=_SHORT)
            title = f"{len(ended)} of {record.search.trials} trials"
            live.update(drawn(table, title=title, padding=0), refresh=True)

    with live if is_live else nullcontext():
        yield show


def write_report(
    search: Search,
    record: SearchRecord,
    space: Space,
    data: PreparedData,
    best: Trial,
    runs: dict[str, Run],
) -> dict[str, pd.DataFrame]:
    """`runs` are the retrained baseline, if any, and the winner. Returns the tables to print."""
    chosen, trials, comparison = f"protocol == {record.protocols[0]!r}", record.trials, None
    scales = pd.concat(run.scales().query(chosen).assign(model=name) for name, run in runs.items())
    if len(runs) > 1:
        theirs, own = (read_predictions(run.folder).query(chosen) for run in runs.values())
        comparison = gains(own, theirs)
        write_csv(comparison.rename(columns={"own": "winner"}), search.folder / "comparison.csv")
    titles = {1: space.baseline_title} | {best.number: "winner"}
    finalists = for_display(space, [trials[number - 1] for number in titles])
    finalists.insert(0, "", list(titles.values()))
    failed = [trial for trial in trials if trial.status == "failed"]
    tested = gains_for_display(scales, comparison)
    plotted = trials_table(space, ranked(trials))
    page = {"name": search.name, "record": record, "space": space, "data": data, "winner": best}
    page |= {"scales": scales, "comparison": comparison, "tested": tested, "finalists": finalists}
    page |= {"failed": failed, "ranking": for_display(space, [*ranked(trials), *failed])}
    page["trials_plot"] = _plot(plotted, titles, search.folder / "trials.png")
    page["scales_plot"] = plot_by_scale(scales, search.folder / "test-accuracy.png")
    write_page(search.report_path, "search.html", "app.tuning", **page)
    leaders = for_display(space, ranked(trials)[:10])
    won = f"Test accuracy by scale: trial {best.number} won"
    return {"Best trials, on scaled validation images": leaders, won: tested}


def _plot(trials: pd.DataFrame, titles: dict[int, str], path: Path) -> Plot:
    """Each trial's score against its parameters and its time. `titles` marks a few."""
    kinds = trials["trial"].map(titles).fillna(trials["epochs"].apply(counted, noun="epoch"))
    plot = Plot(path)
    for drawing in plot.figures(height=3.9):
        by_size, by_time = panels(drawing, 2, sharey=True)
        for number, (kind, rows) in enumerate(trials.groupby(kinds, sort=False)):
            look = series(number)
            look |= {"ls": "", "ms": 9 if kind in titles.values() else 5}
            by_size.plot(rows["parameters"] / 1000, rows["score"], label=kind, **look)
            by_time.plot(rows["seconds"], rows["score"], **look)
        by_size.set(xlabel="Thousands of parameters", ylabel="Validation accuracy over all scales")
        by_time.set(xlabel="Seconds of training", xlim=(0, 1.05 * by_time.get_xlim()[1]))
        percent_axis(by_size)
        legend(drawing, by_size.lines, [str(line.get_label()) for line in by_size.lines])
    return plot
