"""Where the scout of `robust` looks, and how well it judges scale."""

from collections.abc import Callable

import keras
import numpy as np
import pandas as pd
from keras import ops
from matplotlib.patches import Rectangle

from app.analysis.context import Context, Finding, in_batches
from app.evaluation.selection import Images
from app.inference.classifier import batch_size_for
from app.inference.trained import traced
from app.layers.zoom_columns import view
from app.reporting.pictures import show
from app.reporting.style import COLOURS, MUTED, figure, series
from app.reporting.tables import formatted, write_csv
from pipelines.batches import ordered_batches
from pipelines.prepared import PreparedData
from pipelines.protocols import PROTOCOLS

_PROTOCOLS = [PROTOCOLS[f"seven-scales{fill}"] for fill in ("", "-mirror", "-clutter", "-smear")]
_COLUMNS = ["protocol", "scale", "lower_quartile", "median", "upper_quartile"]


def windows(context: Context) -> Finding:
    scout, path = _placements(context.own.model), context.folder / "scout-windows.png"
    height, width, _ = context.data.shape
    few = context.sample[:8].tolist()  # clutter takes its backdrops from among them
    with figure(path, height=10.9) as drawing:
        grid = drawing.subplots(2 * len(_PROTOCOLS), len(_PROTOCOLS[0].views))
        for number, protocol in enumerate(_PROTOCOLS):
            images = context.pixels(few, protocol.views)[number % len(few)]
            placements = scout(images)
            seen = ops.convert_to_numpy(view(ops.cast(images, "float32"), placements))
            above, below = grid[2 * number : 2 * number + 2]
            for at, (scale, down, across) in enumerate(placements):
                show(above[at], images[at])
                show(below[at], seen[at].clip(0, 255).round().astype(np.uint8))
                corner = (np.array([across, down]) + (1 - scale) / 2) * (width, height) - 0.5
                above[at].add_patch(
                    Rectangle(
                        tuple(corner),
                        scale * width,
                        scale * height,
                        fill=False,
                        color=COLOURS[1],
                        lw=1.8,
                    )
                )
                above[at].set_title(
                    f"{protocol.scales[at]}%, read as {scale:.0%}", loc="center", pad=3, size=8.5
                )
            above[0].set_ylabel(protocol.views[0].fill)
            below[0].set_ylabel("window")
    return Finding(
        "Where the scout looks",
        "Random images at seven scales, on four backgrounds. Below each is the window that the "
        "columns see. Its outline stops at the image's edge. Training never shows a smear.",
        path,
    )


def estimates(context: Context) -> Finding:
    scout, rows = _placements(context.own.model), []
    for protocol in _PROTOCOLS:
        images = context.pixels(context.sample.tolist(), protocol.views)
        quartiles = np.percentile(100 * in_batches(scout, images)[..., 0], (25, 50, 75), axis=0)
        rows += [(protocol.name, *row) for row in zip(protocol.scales, *quartiles, strict=True)]
    table = pd.DataFrame(rows, columns=_COLUMNS)
    if context.data.source.has_boxes:
        table = pd.concat([in_scenes(context.own.model, context.data, context.images), table])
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
        axes.update_datalim([(50, 50), (150, 150)])  # or a scout that never moves would seem to
        axes.autoscale_view()
        axes.legend()
    medians = table.pivot_table("median", "protocol", "scale", sort=False).map(
        formatted, pattern="{:.0f}%"
    )
    return Finding(
        "The scout's estimate against the true scale",
        f"The median over {len(context.sample)} images; a band holds the middle half of them. "
        "This estimate is the export's `scale`.",
        path,
        medians.rename(columns="{}%".format).reset_index(),
    )


def in_scenes(model: keras.Model, data: PreparedData, images: Images) -> pd.DataFrame:
    """The quartiles of the estimate at each true scale of the real scenes."""
    listed, rows = data.rows(images.split, "scenes"), []
    if (chosen := listed.index.isin(images.examples.index)).any():
        scout = _placements(model)
        for scale, records in data.scaled(images.split, "scenes").items():
            batches = ordered_batches(records, batch_size_for(data.shape))
            read = np.concatenate([scout(batch["image"])[:, 0] for batch in batches])[chosen]
            rows.append(("scenes", scale, *np.percentile(100 * read, (25, 50, 75))))
    return pd.DataFrame(rows, columns=_COLUMNS).astype(
        dict.fromkeys(_COLUMNS[2:], float) | {"scale": int}
    )


def _placements(model: keras.Model) -> Callable[[np.ndarray], np.ndarray]:
    return traced(keras.Model(model.input, model.get_layer("scout").output))
