"""The probability of the true class against size: Figure 7 of Xu et al. 2014."""

import numpy as np
import pandas as pd

from app.analysis.context import ENLARGEMENTS, SIZES, Context, Finding
from app.inference.trained import from_run
from app.reporting.pictures import show
from app.reporting.style import figure, legible, percent_axis, series
from app.reporting.tables import percent, write_csv

_EXAMPLES = 5


def study(context: Context) -> Finding:
    sample = context.sample[: context.image_budget]
    rows, labels = context.images.examples.iloc[sample], context.labels[sample]
    models = [from_run(trained.run, trained.model) for trained in context.models]
    outputs = context.outputs("Scoring enlarged images", models, rows, ENLARGEMENTS)
    curves = {
        trained.name: own["probabilities"][range(len(labels)), :, labels]
        for trained, own in zip(context.models, outputs, strict=True)
    }

    images, sources = context.pixels(sample[:_EXAMPLES].tolist(), ENLARGEMENTS), rows["source"]
    index = pd.MultiIndex.from_product([curves, sources, SIZES], names=["model", "source", "scale"])
    table = pd.DataFrame({"probability": np.ravel(list(curves.values()))}, index).reset_index()
    write_csv(table, context.folder / "probabilities.csv")

    names = [legible(name, f"model {number}") for number, name in enumerate(curves, 1)]
    classes = [legible(context.data.class_names[at], f"class {at}") for at in labels[:_EXAMPLES]]
    path = context.folder / "probabilities.png"
    with figure(path, height=3.5, texts=[*names, *classes]) as drawing:
        pictures, plots = drawing.subplots(2, len(classes) + 1, height_ratios=(1, 2.4))
        for number, name in enumerate(classes):
            show(pictures[number], np.hstack([images[number, 0], images[number, -1]]))
            pictures[number].set_title(name, loc="center")
        for number, probabilities in enumerate(curves.values()):
            shown = [*probabilities[:_EXAMPLES], probabilities.mean(0)]
            for axes, curve in zip(plots, shown, strict=True):
                axes.plot(SIZES, curve, ms=3, clip_on=False, **series(number))
        for axes in plots:
            axes.set(ylim=(0, 1), xticks=(100, 150, 200))
            percent_axis(axes)
            axes.tick_params(labelleft=axes is plots[0])
        plots[0].set_ylabel("Probability of the true class")
        plots[-1].set_title(f"Mean of {len(labels)}", loc="center")
        drawing.supxlabel("Object size, in percent", fontsize=9.5)
        pictures[-1].axis("off")
        legend = pictures[-1].legend(plots[-1].lines, ["-"] * len(names), loc="center")
        legend.set_in_layout(False)
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set_text(name)
    means = table.pivot_table("probability", "model", "scale", sort=False).map(percent)
    return Finding(
        "Probability of the true class against size",
        "Figure 7 of the SiCNN paper: random images, enlarged until their central half fills the "
        f"input. The last plot and the table have the mean over {len(labels)} images.",
        path,
        means.rename(columns="{}%".format).reset_index(),
    )
