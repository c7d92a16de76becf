"""Feature maps across scales: Figure 4 of Xu et al. 2014."""

import keras
import numpy as np
import pandas as pd
from keras import ops

from app.analysis.context import Context, Finding
from app.analysis.invariance import convolve, relative_error, scaled, transformed
from app.layers import TiedColumnsConv
from app.reporting.pictures import show, show_signed
from app.reporting.style import figure
from app.reporting.tables import percent, write_csv

_EXAMPLES, _IMAGES = 2, 100
_FINAL = "final"


def study(context: Context) -> Finding:
    model, pixels = context.own.model.reader, context.enlarged[:_IMAGES, 0]
    size = model.get_layer("conv_1").kernel_size
    larger = size + 2
    zoom = (larger - 1) / (size - 1)
    sides = [round(side * zoom) for side in pixels.shape[1:3]]
    images = ops.convert_to_numpy(model.get_layer("standardize")(pixels.astype(np.float32)))

    def three_ways(image: np.ndarray) -> list[dict[str, np.ndarray]]:
        large = scaled(image[None], *sides)
        inputs = ((image[None], size), (large, larger), (large, size))
        return [column_maps(model, *each) for each in inputs]

    table = pd.concat(_errors(*three_ways(image)) for image in images)
    table = table.groupby("layer", sort=False, as_index=False).mean()
    write_csv(table, context.folder / "feature-maps.csv")

    original, enlarged = ("x".join(map(str, each)) for each in (pixels.shape[1:3], sides))
    titles = (
        f"{original} image\n{size}x{size} filters",
        f"{enlarged} image\n{larger}x{larger}, transformed",
        f"{enlarged} image\n{size}x{size}, as they are",
    )
    path, random = context.folder / "feature-maps.png", context.random()
    with figure(path, height=1.55 * (len(table) + 1) + 0.4) as drawing:
        panels = drawing.subfigures(1, _EXAMPLES, wspace=0.06, squeeze=False).flat
        for panel, shown, image in zip(panels, pixels, images, strict=False):
            grid, ways = panel.subplots(len(table) + 1, 3), three_ways(image)
            large = scaled(shown[None], *sides)[0].clip(0, 255).astype(np.uint8)
            for axes, picture, title in zip(grid[0], (shown, large, large), titles, strict=True):
                show(axes, picture)
                axes.set_title(title, loc="center", fontsize=9)
            for row, layer in zip(grid[1:], table["layer"], strict=True):
                active = np.flatnonzero(ways[0][layer].max((0, 1, 2)) > 0)
                channel = random.choice(active) if len(active) else 0
                maps = [way[layer][0, :, :, channel] for way in ways]
                for axes, values in zip(row, maps, strict=True):
                    show_signed(axes, values, max(np.abs(each).max() for each in maps))
                row[0].set_ylabel(f"{layer}, filter {channel}")
    return Finding(
        "Feature maps across scales",
        "Figure 4 of the SiCNN paper: a random filter's map in each layer, and as the "
        "classifier gets it. Transformed filters should see in the enlarged image what the "
        "canonical ones see in the original. The table has the relative error over all filters, "
        f"as a mean over {len(images)} images.",
        path,
        table.assign(**table.select_dtypes("number").map(percent)),
    )


def column_maps(model: keras.Model, standardized: np.ndarray, size: int) -> dict[str, np.ndarray]:
    """Each convolution's maps and the final ones, in a column of any filter size and input."""
    maps, x = {}, standardized
    for layer in model.layers[model.layers.index(model.get_layer("conv_1")) :]:
        if isinstance(layer, keras.layers.Flatten):
            break
        if isinstance(layer, TiedColumnsConv):
            kernel, bias = layer.get_weights()
            x = maps[layer.name] = convolve(x, transformed(kernel, size), "same") + bias
        else:
            x = ops.convert_to_numpy(layer(x))
    return maps | {_FINAL: x}


def _errors(original: dict[str, np.ndarray], *enlarged: dict[str, np.ndarray]) -> pd.DataFrame:
    rows = []
    for layer, maps in original.items():
        target = scaled(maps, *enlarged[0][layer].shape[1:3])
        rows.append((layer, *(relative_error(target, way[layer]) for way in enlarged)))
    return pd.DataFrame(rows, columns=["layer", "transformed", "untransformed"])
