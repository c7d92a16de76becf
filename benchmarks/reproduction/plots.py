"""Accuracy and precision against scale: Kumar and Sharma's Tables 5 and 6, and their Figure 4."""

from pathlib import Path

import numpy as np

from app.reporting.style import figure, percent_axis, series
from benchmarks.experiments.figures import by_run
from benchmarks.reproduction import published
from benchmarks.reproduction.sfcnn_tables import NETWORKS, TITLES, variants


def plot_scales(results: Path) -> None:
    keys = list(published.SCALES[1:])
    scales = list(map(int, keys))
    with figure(results / "sfcnn-scales.png", height=6.6) as drawing:
        grid = drawing.subplots(2, len(TITLES), sharex=True, sharey="col")
        for row, metric in zip(grid, ("accuracy", "precision"), strict=True):
            for axes, (data, title) in zip(row, TITLES.items(), strict=True):
                for number, (network, name) in enumerate(NETWORKS.items()):
                    colour = series(number)["color"]
                    theirs = np.divide(published.THOUSANDTHS[metric][data, network][1:], 1000)
                    axes.plot(scales, theirs, ":", color=colour, label=f"{name}, published")
                    for variant, line in zip(variants(data, network), ("-", "--"), strict=False):
                        ours = by_run(results, data, variant, metric)[keys]
                        style = series(number) | {"ls": line, "lw": 1.4, "ms": 3.5}
                        axes.plot(scales, ours.mean(), label=variant, **style)
                        axes.fill_between(
                            scales, ours.min(), ours.max(), color=colour, alpha=0.15, lw=0
                        )
                axes.set(title=f"{title}, {metric}", xticks=scales)
                percent_axis(axes)
        drawing.supxlabel("Scale of the test image, in percent", fontsize=9.5)
        drawing.legend(handles=grid[0, 0].lines, loc="outside upper left", ncols=6)
