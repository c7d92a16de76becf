"""The filters, maps and activity of each stack in a filter pyramid, and their ablation."""

from dataclasses import replace

import keras
import numpy as np
import pandas as pd
from keras import ops

from app.analysis.context import Context, Finding, in_batches
from app.evaluation.scoring.runner import Candidate, score
from app.inference.trained import from_run, traced
from app.layers import StackedFiltersConv
from app.models import ImageClassifier
from app.reporting.pictures import as_pixels, show, show_signed
from app.reporting.plots import plot_by_scale
from app.reporting.style import WIDTH, figure
from app.reporting.tables import ALL, percent, with_interval, write_csv

_MOST_SHOWN = 8
_LIVE = 0.01
_WHOLE = "all stacks"


def filters(context: Context) -> Finding:
    pyramid, path = _pyramid(context), context.folder / "stack-filters.png"
    shown = min(pyramid.filters, _MOST_SHOWN)
    with figure(path, height=len(pyramid.factors) * WIDTH / max(shown, 6)) as drawing:
        grid = drawing.subplots(len(pyramid.factors), shown, squeeze=False)
        for row, kernel, name in zip(grid, pyramid.kernels, _names(pyramid), strict=True):
            for number, axes in enumerate(row):
                show(axes, as_pixels(kernel.numpy()[..., number]))
            row[0].set_ylabel(name)
    return Finding(
        "Each stack's filters",
        f"{shown} of each stack's {pyramid.filters} filters. Mid-grey is zero, and each filter is "
        "stretched to full contrast.",
        path,
    )


def maps(context: Context) -> Finding:
    pyramid, path = _pyramid(context), context.folder / "stack-maps.png"
    image = context.enlarged[:1, 0]
    standardized = context.own.model.reader.get_layer("standardize")(image.astype(np.float32))
    before = [ops.convert_to_numpy(each)[0] for each in pyramid.stack_maps(standardized)]
    after = np.split(ops.convert_to_numpy(pyramid(standardized))[0], len(before), axis=-1)
    rows = []
    for name, factor, small, large in zip(
        _names(pyramid), pyramid.factors, before, after, strict=True
    ):
        rows += [(name, small, small), *[("upscaled", large, small)] * (factor > 1)]

    shown = min(pyramid.filters, _MOST_SHOWN)
    with figure(path, height=len(rows) * WIDTH / (max(shown, 6) + 1)) as drawing:
        grid = drawing.subplots(len(rows), shown + 1, squeeze=False)
        show(grid[0, 0], image[0])
        for axes in grid[1:, 0]:
            axes.axis("off")
        for row, (name, values, original) in zip(grid[:, 1:], rows, strict=True):
            for number, axes in enumerate(row):
                show_signed(axes, values[..., number], np.abs(original[..., number]).max())
            row[0].set_ylabel(f"{name}\n{values.shape[0]}x{values.shape[1]} map", fontsize=8.5)
    return Finding(
        "Each stack's maps, before and after upscaling",
        "The maps of one random image. Red is above zero and blue below.",
        path,
    )


def activity(context: Context) -> Finding:
    reader, pyramid = context.own.model.reader, _pyramid(context)
    outputs = traced(keras.Model(reader.input, pyramid.output))

    def positive(images: np.ndarray) -> np.ndarray:
        return (outputs(images) > 0).mean((1, 2))

    shares = in_batches(positive, context.enlarged[:, :1]).mean((0, 1)).reshape(-1, pyramid.filters)
    table = pd.DataFrame({"stack": _names(pyramid), "positive": shares.mean(1)})
    table["live_filters"] = (shares >= _LIVE).sum(1)
    write_csv(table, context.folder / "stack-activity.csv")
    return Finding(
        "Which stacks are alive",
        f"The share of each stack's outputs that is above zero, over {len(context.sample)} images. "
        f"A filter counts as alive from {_LIVE:.0%}. Behind a ReLU, the others pass on nothing.",
        table=table.assign(positive=table["positive"].map("{:.2%}".format)),
    )


def ablation(context: Context) -> Finding:
    model, names = context.own.model, _names(_pyramid(context))
    variants = {_WHOLE: model} | {
        f"no {name}": without_stack(model, stack) for stack, name in enumerate(names)
    }
    candidates = [
        Candidate(replace(from_run(context.own.run, each), name=name), context.data)
        for name, each in variants.items()
    ]
    protocol = context.own.manifest.protocols[0]
    results = score(candidates, context.images, [protocol])
    table = results.scales[["model", "protocol", "scale", "accuracy"]]
    table = table.merge(results.differences, how="left").rename(columns={"model": "stacks"})
    write_csv(table, context.folder / "stack-ablation.csv")

    shown = pd.DataFrame({"stacks": list(variants)})
    for scale, title in ((100, "unscaled"), (ALL, "all scales")):
        rows = table[table["scale"] == scale].reset_index()
        change = rows.apply(with_interval, axis=1).where(rows["stacks"] != _WHOLE, "")
        shown = shown.assign(**{title: rows["accuracy"].map(percent), f"points, {title}": change})
    return Finding(
        "Accuracy when a stack is zeroed",
        f"The same {len(context.labels):,} images under {protocol}, with paired 95% "
        "intervals and no retraining. A loss shows that the network relies on a stack, not that "
        "it could not have done without it.",
        plot_by_scale(results.scales, context.folder / "stack-ablation.png"),
        shown,
    )


def without_stack(model: ImageClassifier, stack: int) -> ImageClassifier:
    """A copy in which that stack's maps are all zero."""
    copy = keras.models.clone_model(model.reader)
    copy.set_weights(model.reader.get_weights())
    for weight in copy.get_layer("pyramid").kernels_and_biases()[stack]:
        weight.assign(ops.zeros_like(weight))
    return model.replace(reader=copy)


def _pyramid(context: Context) -> StackedFiltersConv:
    return context.own.model.reader.get_layer("pyramid")


def _names(pyramid: StackedFiltersConv) -> list[str]:
    """Numbered, since two stacks may have filters of one size."""
    kernels = enumerate(pyramid.kernels, start=1)
    return [f"stack {number}: {each.shape[0]}x{each.shape[1]}" for number, each in kernels]
