"""Which sizes each column responds to: Figures 5 and 6 of Xu et al. 2014.

The paper pictures one filter. Each study here also measures all of them, since one can be luck.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from app.analysis.context import SIZES, Context, Finding, in_batches
from app.inference.trained import traced
from app.recipes.networks import Sicnn
from app.reporting.pictures import mosaic, show
from app.reporting.style import COLOURS, figure, series
from app.reporting.tables import percent, write_csv
from pipelines.records.batches import ordered_batches
from pipelines.views.protocols import PROTOCOLS
from scaleproof.inference.classifier import batch_size_for
from scaleproof.progress import track

_CROPS = PROTOCOLS["center-crops"]
_MOSAIC_SIDE, _MOST_COUNTED = 4, 100
_IMAGES_OF_A_FILTER = 10

Peaks = Callable[[np.ndarray], np.ndarray]
"""From uint8 images to the largest value in each final map, (n, columns, filters)."""


def studies(context: Context, network: Sicnn) -> list[Finding]:
    features = traced(context.own.model.reader)

    def peaks_of(images: np.ndarray) -> np.ndarray:
        shape = (len(images), len(network.columns), -1, network.widths[-1])
        return features(images).reshape(shape).max(axis=2)

    if (chosen := context.settings.filter) is None:  # a random one of those that respond at all
        images = context.enlarged[: batch_size_for(context.data.shape), 0]
        active = np.flatnonzero(peaks_of(images).max((0, 1)) > 0)
        chosen = int(context.random().choice(active)) if len(active) else 0
    return [study(context, network, peaks_of, chosen) for study in (_top_images, _responses)]


def _top_images(context: Context, network: Sicnn, peaks_of: Peaks, chosen: int) -> Finding:
    peaks = _peaks_on_crops(context, peaks_of)
    ranked = np.argsort(-peaks.reshape(-1, *peaks.shape[2:]), axis=0, kind="stable")
    ranked = ranked[:_MOST_COUNTED]
    scale_numbers, image_numbers = np.divmod(ranked, peaks.shape[1])
    is_excited = peaks[scale_numbers, image_numbers, *np.indices(peaks.shape[2:])] > 0
    crops = peaks.shape[0] * peaks.shape[1]
    counted = int(np.clip(crops // 10, 1, _MOST_COUNTED))  # at most a tenth of the crops
    hits = [is_excited & (scale_numbers == at) for at in range(len(peaks))]
    counts = np.array(hits)[:, :counted].sum(1)
    table = pd.DataFrame(
        [
            (number, network.columns[column], _is_flipped(network, column), scale, count)
            for (number, column, at), count in np.ndenumerate(counts.transpose(2, 1, 0))
            for scale in [_CROPS.scales[at]]
        ],
        columns=["filter", "column_size", "flipped", "scale", "images"],
    )
    write_csv(table, context.folder / "favourites.csv")

    sizes = len(network.column_sizes)
    own = _shares(table[table["filter"] == chosen])
    rows, path = len(network.columns) // sizes, context.folder / "favourites.png"
    with figure(path, height=rows * min(10 / sizes, 3.3) + 2.2) as drawing:
        grid = drawing.subplots(rows + 1, sizes, squeeze=False, height_ratios=[2] * rows + [1])
        for column, axes in enumerate(grid[:rows].flat):
            top = np.s_[: _MOSAIC_SIDE**2, column, chosen]
            views = context.pixels(image_numbers[top].tolist(), _CROPS.views)
            images = views[np.arange(len(views)), scale_numbers[top]]
            show(axes, mosaic(images[is_excited[top]], _MOSAIC_SIDE))
            flipped = ", flipped" * _is_flipped(network, column)
            axes.set_title(_label(network.columns[column]) + flipped, loc="center")
        for axes, size in zip(grid[-1], network.column_sizes, strict=True):
            bars = axes.bar(own.columns, own.loc[size].fillna(0), color=COLOURS[0], width=0.6)
            axes.bar_label(bars, fmt="{:.0%}")
            axes.set(ylim=(0, 1.15), yticks=[], xlabel="Scale of the top images")
    return Finding(
        "The images that excite each column most",
        f"Figure 5 of the SiCNN paper: filter {chosen} of the last layer, on "
        f"{crops:,} central crops. The bars count its top {counted} "
        "images by scale, with flipped twins together, and the table does so for all filters. "
        "Larger filters should favour larger scales.",
        path,
        _shares(table).map(percent).rename(index=_label).rename_axis("column").reset_index(),
    )


def _responses(context: Context, network: Sicnn, peaks_of: Peaks, chosen: int) -> Finding:
    sizes, images = network.column_sizes, context.enlarged
    peaks = in_batches(peaks_of, images)[:, :, : len(sizes)]
    # Ranked by the mean over sizes and columns, so that the choice does not bias the peaks.
    best = np.argsort(-peaks.mean((1, 2)), axis=0, kind="stable")[:_IMAGES_OF_A_FILTER]
    curves = peaks[best, :, :, np.arange(peaks.shape[-1])].reshape(-1, len(SIZES), len(sizes))
    highest = curves.max(1, keepdims=True)
    shown = {
        "activation": curves[chosen],
        "mean_relative_activation": (curves / np.where(highest > 0, highest, 1)).mean(0),
    }
    index = pd.MultiIndex.from_product([SIZES, sizes], names=["scale", "column_size"])
    table = pd.DataFrame({name: values.ravel() for name, values in shown.items()}, index)
    write_csv(table.reset_index(), context.folder / "responses.csv")

    path = context.folder / "responses.png"
    with figure(path, height=4.9) as drawing:
        above, below = drawing.subfigures(2, 1, height_ratios=(1, 3.2), squeeze=False).flat
        strip = zip(above.subplots(1, len(SIZES)), images[best[0, chosen]], SIZES, strict=True)
        for axes, picture, scale in strip:
            show(axes, picture)
            axes.set_xlabel(f"{scale}%")
        one, all_filters = below.subplots(1, 2)
        _plot_curves(one, shown["activation"], sizes)
        one.set(title=f"Filter {chosen}, on this image", ylabel="Largest activation")
        _plot_curves(all_filters, shown["mean_relative_activation"], sizes)
        all_filters.set(title="All filters, on their own images", ylabel="Share of the peak")
        all_filters.legend()
    places = ([f"{SIZES[at]}%" for at in values.argmax(0)] for values in shown.values())
    names = ("column", f"peak of filter {chosen}", "peak of all filters")
    return Finding(
        "Activation against object size",
        "Figure 6 of the SiCNN paper: as an object grows, the columns should peak in turn, at the "
        f"dashed lines. On the right, each filter is shown the {len(best)} of {len(images)} random "
        "images that excite it most, and each curve is divided by its peak before the mean.",
        path,
        pd.DataFrame(zip(map(_label, sizes), *places, strict=True), columns=names),
    )


def _peaks_on_crops(context: Context, peaks_of: Peaks) -> np.ndarray:
    """(scales, images, columns, filters)."""
    peaks = []
    record_sets = context.data.scaled(context.images.split, _CROPS.name).values()
    with track("Scanning the columns", sum(each.count for each in record_sets)) as advance:
        for records in record_sets:
            for batch in ordered_batches(records, batch_size_for(records.image_shape)):
                peaks.append(peaks_of(batch["image"]))
                advance(len(peaks[-1]))
    chosen = context.data.rows(context.images.split).index.isin(context.images.examples.index)
    return np.stack(np.split(np.concatenate(peaks), len(record_sets)))[:, chosen]


def _shares(table: pd.DataFrame) -> pd.DataFrame:
    """The share of each scale in the top images, with a row for each column size."""
    counts = table.pivot_table("images", "column_size", "scale", "sum")
    return counts.div(counts.sum(axis=1), axis=0).rename(columns="{}%".format)


def _plot_curves(axes: Axes, curves: np.ndarray, sizes: tuple[int, ...]) -> None:
    for number, (size, curve) in enumerate(zip(sizes, curves.T, strict=True)):
        axes.plot(SIZES, curve, label=_label(size), **series(number))
        axes.axvline(SIZES[curve.argmax()], color=series(number)["color"], ls="--", lw=1)
    axes.set_xlabel("Object size")
    axes.xaxis.set_major_formatter("{x:g}%")


def _is_flipped(network: Sicnn, column: int) -> bool:
    return column >= len(network.column_sizes)


def _label(size: int) -> str:
    return f"{size}x{size}"
