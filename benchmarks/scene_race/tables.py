"""The tables and the plot of real scenes and real distances."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from PIL import Image

from app.reporting.pictures import bare
from app.reporting.style import figure, percent_axis, series
from app.reporting.tables import with_interval
from benchmarks.experiments.figures import percentage, read
from benchmarks.scene_race.collection import LARGE
from benchmarks.scene_race.tracks import RECIPES, TRACKS


def scene_tables(results: Path) -> dict[str, pd.DataFrame]:
    readings = read(results, "scenes-scout").query("track != 'coco-wide-tuned'")  # the same scout
    readings = readings.assign(Scout=readings["track"].map(_title))
    medians = readings.pivot_table("median", "Scout", "scale", sort=False)
    return {
        "scenes": pd.DataFrame(_scenes(results)),
        "scenes-scout": medians.map("{:.0f}".format).reset_index(),
        "distances": pd.DataFrame(_distances(results)),
    }


def plot_scenes(results: Path) -> None:
    rows = read(results, "scenes-scales").query("protocol == 'scenes' and scale != 'all'")
    with figure(results / "scenes.png", height=4.2) as drawing:
        axes, picture = drawing.subplots(1, 2, width_ratios=(1.55, 1))
        for track, dashes in (("coco", "-"), ("coco-close-ups", "--")):
            for number, recipe in enumerate(RECIPES):
                own = rows[(rows["track"] == track) & (rows["recipe"] == recipe)]
                curve = own["accuracy"].groupby(own["scale"].astype(int)).mean()
                label = f"{recipe}, trained on {TRACKS[track].trained_on.lower()}"
                axes.plot(curve, **series(number) | {"ls": dashes, "label": label})
        axes.set(xscale="log", ylim=(0.5, 1), xlabel="Size of the object in its window")
        axes.set_title("Accuracy on 21 classes of COCO's objects, in their own scenes")
        axes.set_xticks(curve.index, [f"{scale}%" for scale in curve.index])
        axes.minorticks_off()
        axes.legend(loc="upper left", ncols=2, handlelength=3)
        percent_axis(axes)
        with Image.open(results / "aquarium-window.jpg") as photo:
            picture.imshow(photo)
        picture.set_title("The scout's box, and the second look")
        bare(picture)


def _title(track: str) -> str:
    return f"{TRACKS[track].title}, {TRACKS[track].trained_on.lower()}"


def _lead(results: Path, track: str, objects: str = "all") -> pd.Series:
    rows = read(results, "scenes-differences").set_index(["track", "objects", "scale"])
    return rows.loc[track, objects, "all"]


def _scenes(results: Path) -> Iterator[dict[str, str]]:
    rows = read(results, "scenes-scales").query("protocol == 'scenes'")
    for track, own in rows.groupby("track", sort=False):
        accuracy = own.groupby(["recipe", "scale"])["accuracy"].mean().map(percentage)
        for recipe in reversed(RECIPES):
            is_ours = recipe == "robust"
            large = _lead(results, str(track), "large")["own" if is_ours else "baseline"]
            yield {
                "Trained on": "" if is_ours else _title(str(track)),
                "Recipe": f"`{recipe}`",
                **{scale: accuracy[recipe, scale] for scale in ("150", "100", "50", "25")},
                "All six": accuracy[recipe, "all"],
                "Over `jitter`": with_interval(_lead(results, str(track))) if is_ours else "",
                f"From {LARGE} pixels": percentage(large),
            }


def _distances(results: Path) -> Iterator[dict[str, str]]:
    rows = read(results, "scenes-by").query("column == 'distance'")
    for track, both in rows.groupby("track", sort=False):
        lead = _lead(results, str(track))
        for recipe in reversed(RECIPES):
            is_ours, own = recipe == "robust", both[both["recipe"] == recipe]
            accuracy = own["accuracy"].groupby(own["value"].astype(int)).mean().map(percentage)
            yield {
                "Network": "" if is_ours else TRACKS[str(track)].trained_on,
                "Recipe": f"`{recipe}`",
                **accuracy.rename(str),
                "All": percentage(lead["own" if is_ours else "baseline"]),
                "Over `jitter`": with_interval(lead) if is_ours else "",
            }
