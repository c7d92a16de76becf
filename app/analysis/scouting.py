"""Where the scout of `robust` looks, and how well it judges scale."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from keras import ops

from app.analysis.context import Context, Finding
from app.analysis.trials import SYNTHETIC, Trial
from app.layers.folding import convolve_channels_last
from app.models import ImageClassifier
from app.reporting.pictures import outline, show
from app.reporting.style import INK, MUTED, SCOUT_BOX, TRUE_BOX, WIDTH, figure, series
from app.reporting.tables import MISSING, formatted, write_csv
from pipelines.views.protocols import PROTOCOLS, Protocol
from pipelines.views.scenes import true_box

_COLUMNS = ["protocol", "scale", "lower_quartile", "median", "upper_quartile"]
_SCENES = 4
_BELOW = "Below each is the window of the closer look."


class Sight(NamedTuple):
    """A model's intermediate results for one image. The box is in shares of the first look."""

    first_look: np.ndarray
    window: np.ndarray
    box: np.ndarray
    scale: float


def sight(model: ImageClassifier, image: np.ndarray) -> Sight:
    """With the window whose zoom is nearest to 1, and not mirrored."""
    assert model.closer_look
    zooms = [min(model.closer_look.zooms, key=lambda zoom: abs(zoom - 1))]
    closer_look = model.closer_look.replace(zooms=zooms, mirrored=None)
    single = model.replace(closer_look=closer_look, skipping=None)
    seen = single.look(ops.cast(image[None], "float32"))
    names = ("first_look", "windows", "boxes", "scale")
    look, window, (box, *_), scale = (ops.convert_to_numpy(seen[name])[0] for name in names)
    look, window = (pixels.clip(0, 255).round().astype(np.uint8) for pixels in (look, window))
    return Sight(look, window, box, float(scale))


def in_real_scenes(context: Context) -> Finding:
    rows = context.scenes.head(_SCENES)
    strips = [(PROTOCOLS["scenes"], rows.iloc[[at]]) for at in range(len(rows))]
    return Finding(
        "Where the scout looks in real scenes",
        f"Random objects. The labelled box is yellow, and the scout's is dashed blue. {_BELOW}",
        _plot_sights(context, strips, context.folder / "scout-scenes.png"),
    )


def windows(context: Context) -> Finding:
    few = context.sample[:8]  # clutter takes its backdrops from among them
    strips = [
        (protocol, context.images.examples.iloc[np.roll(few, -number)])
        for number, protocol in enumerate(SYNTHETIC)
    ]
    return Finding(
        "Where the scout looks",
        f"Random images at seven scales, on four backgrounds, with the scout's box. {_BELOW} "
        "Training never shows a smear.",
        _plot_sights(context, strips, context.folder / "scout-windows.png"),
    )


def _plot_sights(
    context: Context, strips: Sequence[tuple[Protocol, pd.DataFrame]], path: Path
) -> Path:
    """Each strip pictures the first of its rows."""
    model, shape, columns = context.own.model, context.data.shape, len(strips[0][0].views)
    convolve_channels_last(model)
    with figure(path, height=1.9 * len(strips) * WIDTH / columns) as drawing:
        grid = drawing.subplots(2 * len(strips), columns).reshape(-1, 2, columns)
        for (above, below), (protocol, rows) in zip(grid, strips, strict=True):
            images = next(context.shown(rows, protocol.views, original=model.reads_originals))
            for at, (image, shown) in enumerate(zip(images, protocol.views, strict=True)):
                seen = sight(model, image)
                show(above[at], seen.first_look)
                show(below[at], seen.window)
                if shown.is_scene:
                    outline(above[at], true_box(rows, shown, shape, context.data.fit), TRUE_BOX)
                outline(above[at], seen.box, SCOUT_BOX, between_dashes=INK)
                title = f"{shown.scale}%, read as {seen.scale:.0%}"
                above[at].set_title(title, loc="center", pad=3, size=8.5)
            above[0].set_ylabel(protocol.views[0].fill)
            below[0].set_ylabel("window")
    return path


def estimates(context: Context, trials: Sequence[Trial]) -> Finding:
    rows = []
    for trial in trials:
        quartiles = np.percentile(100 * trial.outputs["scale"], (25, 50, 75), axis=0)
        by_scale = zip(trial.protocol.scales, *quartiles, strict=True)
        rows += [(trial.protocol.name, *row) for row in by_scale]
    table = pd.DataFrame(rows, columns=_COLUMNS)
    write_csv(table, context.folder / "scout-scales.csv")

    path = context.folder / "scout-scales.png"
    with figure(path, height=4.2, width=6.5) as drawing:
        axes = drawing.subplots()
        axes.axline((100, 100), slope=1, color=MUTED, lw=1, ls=":")
        for number, (name, curve) in enumerate(table.groupby("protocol", sort=False)):
            axes.plot(curve["scale"], curve["median"], label=name, **series(number))
            band = curve["lower_quartile"], curve["upper_quartile"]
            axes.fill_between(
                curve["scale"], *band, color=series(number)["color"], alpha=0.15, lw=0
            )
        axes.set(xlabel="True scale, in percent", ylabel="Estimated scale, in percent")
        axes.update_datalim([(50, 50), (150, 150)])  # or autoscaling would magnify a flat curve
        axes.autoscale_view()
        axes.legend()
    medians = table.pivot_table("median", "protocol", "scale", sort=False)
    medians = medians.sort_index(axis=1, ascending=False).map(formatted, pattern="{:.0f}%")
    medians = medians.rename(columns="{}%".format).reset_index()
    medians.insert(1, "images", [len(trial.examples) for trial in trials])
    return Finding(
        "The scout's estimate against the true scale",
        "The median over random images; a band holds the middle half of them. This estimate is "
        "the export's `scale`.",
        path,
        medians.replace(MISSING, ""),
    )
