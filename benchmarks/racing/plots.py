"""The README's plot: accuracy against scale on CIFAR-10."""

from pathlib import Path

from app.reporting.style import COLOURS, figure, percent_axis, series
from benchmarks.experiments.figures import by_run, read

_LABEL_GAP = 0.05


def plot_headline(results: Path) -> None:
    race = read(results, "race-scales").query("data == 'cifar10' and protocol == 'seven-scales'")
    curves = race.pivot_table("accuracy", "scale", "recipe")
    curves["SiCNN"] = read(results, "sicnn-scales").set_index("scale")["accuracy"]
    for title in ("LeNet5", "SFCNN"):
        curves[title] = by_run(results, "cifar10", title.lower(), "accuracy").mean()
    pooled, curves = curves.loc["all"], curves.drop("all").rename(index=int).sort_index()

    with figure(results / "headline.png", height=4.1, width=8.5) as drawing:
        axes, height = drawing.subplots(), 1.0
        for number, name in enumerate(curves.iloc[-1].sort_values(ascending=False).index):
            axes.plot(curves[name], clip_on=False, lw=2 + (name == "robust"), **series(number))
            height = min(curves[name].iloc[-1], height - _LABEL_GAP)
            label = f"{name}: {pooled[name]:.1%} over all"
            axes.text(153, height, label, color=COLOURS[number], va="center", weight="bold")
        axes.set_xticks(curves.index, [f"{scale}%" for scale in curves.index])
        axes.set(xlim=(48, 152), ylim=(0, 1), xlabel="Size of the object")
        axes.set_title("CIFAR-10 test accuracy against scale")
        percent_axis(axes)
