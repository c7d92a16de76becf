"""Where a scan looks, what it reads there, and accuracy without each of its parts."""

import numpy as np
import pandas as pd
from keras import ops
from matplotlib.figure import SubFigure

from app.analysis import parts
from app.analysis.context import Context, Finding
from app.analysis.trials import Trial
from app.evaluation.report.strips import first_of_each_class
from app.inference.trained import Method, from_run
from app.layers.convolution import Tensor
from app.layers.image_classifier import ImageClassifier, Outputs
from app.layers.scan.classifier import ScanningClassifier
from app.reporting.pictures import outline, show
from app.reporting.style import INK, SCOUT_BOX, TRUE_BOX, figure, legible
from pipelines.views.enlarging import shrunk
from pipelines.views.protocols import PROTOCOLS, RESOLUTIONS, View
from scaleproof.images.resizing import MOST_SCANNED_PIXELS

_PICTURED, _ACROSS, _PHOTO = 4, 4, (900, 900)
_MOST_PIXELS = 400_000_000
"""About a minute of scanning on one core."""
_FEWEST_RESAMPLED, _MOST_PHOTOS = 30, 100


def windows(context: Context, model: ScanningClassifier) -> Finding:
    rows = context.images.examples.iloc[context.sample]
    rows = rows[rows["source"].isin(first_of_each_class(rows, _PICTURED))].head(_PICTURED)
    names = [legible(name, f"class {at}") for at, name in enumerate(context.data.class_names)]
    photos, path = (
        context.shown(rows, [View()], original=True, scans=True),
        context.folder / "scan-windows.png",
    )
    with figure(path, height=3.4 * len(rows), texts=names) as drawing:
        panels = drawing.subfigures(len(rows), squeeze=False).flat
        for panel, label, (photo,) in zip(panels, rows["label"], photos, strict=True):
            _draw(panel, model, photo, names, label)
    return Finding(
        "Where the scan looks",
        "Random photos with the scan's boxes, numbered from its best. Beside them are the windows "
        "as the reader got them, each with its likeliest class. The one that decided is yellow.",
        path,
    )


def _draw(
    panel: SubFigure, model: ScanningClassifier, photo: np.ndarray, names: list[str], label: int
) -> None:
    seen = {name: ops.convert_to_numpy(x) for name, x in model.look(ops.array(photo[None])).items()}
    count, zooms = model.windows.count, len(model.windows.spans)
    crops = seen["windows"][zooms // 2 :: zooms].clip(0, 255).round().astype(np.uint8)
    grid = panel.add_gridspec(-(-count // _ACROSS), 2 * _ACROSS)
    show(
        whole := panel.add_subplot(grid[:, :_ACROSS]),
        np.atleast_3d(np.array(shrunk(photo, _PHOTO))),
    )
    whole.set_title(f"Labelled {names[label]}, answered {names[seen['logits'].argmax()]}")
    for at in reversed(range(count)):  # so that the best box is on top
        box, read = seen["boxes"][0, at].clip(0, 1), seen["window_probabilities"][0, at]
        colour = TRUE_BOX if (decided := at == seen["deciding"][0]) else SCOUT_BOX
        outline(whole, box, colour)
        tag = {"facecolor": colour, "pad": 0.8, "linewidth": 0}
        whole.text(
            box[2], 1 - box[1], str(at + 1), transform=whole.transAxes, size=7, color=INK, bbox=tag
        )
        show(axes := panel.add_subplot(grid[at // _ACROSS, _ACROSS + at % _ACROSS]), crops[at])
        is_object = read.max() >= 1 - read.sum()
        said = f"{read.max():.0%}\n{names[read.argmax()]}" if is_object else "background"
        axes.set_title(f"{at + 1}: {said}", loc="center", pad=2, size=7.5)
        if decided:
            outline(axes, np.array([0, 0, 1, 1.0]), colour)


def ablation(context: Context) -> Finding:
    """At every resolution or, if photos are too large for that, as they are."""
    rows = context.images.examples.iloc[context.random().permutation(len(context.labels))]
    protocol = PROTOCOLS[RESOLUTIONS]
    if len(chosen := _affordable(rows, protocol.views)) < min(_FEWEST_RESAMPLED, len(rows)):
        chosen = _affordable(rows, (protocol := PROTOCOLS["unscaled"]).views)
    ways: list[tuple[ImageClassifier, Method]] = [(context.own.model, _answers)]
    ways += [(each.model, parts.answer_as(f"baseline: {each.name}")) for each in context.models[1:]]
    models = [from_run(context.own.run, *way) for way in ways]
    outputs = context.outputs(f"Scoring {protocol.name}", models, chosen, protocol.views)
    joined = {name: own[name] for own in outputs for name in own}
    return parts.study(context, [Trial(protocol, chosen, joined)])


def _affordable(rows: pd.DataFrame, views: tuple[View, ...]) -> pd.DataFrame:
    pixels = (rows["height"] * rows["width"]).clip(upper=MOST_SCANNED_PIXELS)
    work = pixels.cumsum() * sum(view.zoom**2 for view in views)
    return rows[work <= _MOST_PIXELS].head(_MOST_PHOTOS)


def variant_logits(model: ScanningClassifier, seen: Outputs) -> Outputs:
    """By name, beginning with the whole model's. `seen` is `model.look(images)`, so one scan."""
    count, zooms = model.windows.count, len(model.windows.spans)
    each = model.head(model.reader(seen["windows"], training=False))["logits"]
    each = ops.reshape(each, (-1, count, zooms, each.shape[-1]))

    def pooled(logits: Tensor) -> Tensor:
        own = model.pooling(logits, seen["scores"][:, : logits.shape[1]])["logits"]
        return own + seen["logits"] - seen["scan_logits"]

    variants = {parts.WHOLE: seen["logits"]}
    if zooms > 1:
        variants[f"one zoom in place of {zooms}"] = pooled(each[:, :, zooms // 2])
    variants["the scan's best window alone"] = pooled(ops.mean(each[:, :1], axis=2))
    if "context_logits" in seen:
        variants["without the first look"] = seen["scan_logits"]
        variants["first look alone"] = seen["context_logits"]
    return variants


def _answers(model: ScanningClassifier, images: Tensor) -> Outputs:
    return {name: ops.argmax(x, 1) for name, x in variant_logits(model, model.look(images)).items()}
