"""Invariance by scaling: Table 1 of Xu et al. 2014.

A filter transform T is as good as conv(S(I), T(f)) is close to S(conv(I, f)), where S scales an
image. Images are (n, height, width, channels), and kernels (size, size, channels, filters).
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from keras import ops

from app.analysis.context import Context, Finding
from app.layers import filter_transform
from app.layers.papers.filter_transform import bicubic
from app.recipes.networks import Network, Sicnn
from app.reporting.tables import formatted, write_csv
from scaleproof.shapes import Shape

ZOOMS = {"double": 2.0, "half": 0.5}
_IMAGES = 100
_RANDOM_FILTERS = 64


def applies_to(network: Network, shape: Shape) -> bool:
    """A single pixel has no scale, and a filter must fit into the halved image."""
    largest = min(shape[:2]) // 2
    return isinstance(network, Sicnn) and network.tied and 1 < network.kernel_size <= largest


def study(context: Context) -> Finding:
    images = context.enlarged[:_IMAGES, 0].astype(np.float32)
    size, _, channels, _ = context.own.model.reader.get_layer("conv_1").kernel.shape
    random = context.random().uniform(size=(size, size, channels, _RANDOM_FILTERS))
    cases = {"uniform from 0 to 1": (images / 255, random)}
    for trained in reversed(context.models):
        network, layer = trained.manifest.recipe.network, trained.model.reader.get_layer
        if applies_to(network, context.data.shape):
            inputs = ops.convert_to_numpy(layer("standardize")(images))
            cases[f"trained: {trained.name}"] = inputs, layer("conv_1").get_weights()[0]

    rows = [
        {"image": title, "filters": name}
        | errors(*case, zoom)
        | {"pooling": pooling_error(images / 255, zoom)}
        for title, zoom in ZOOMS.items()
        for name, case in cases.items()
    ]
    table = pd.DataFrame(rows)
    write_csv(table, context.folder / "invariance.csv")
    percentages = table.select_dtypes("number").map(formatted, pattern="{:.2%}")
    return Finding(
        "Invariance by scaling",
        "Table 1 of the SiCNN paper: how far the first layer's maps of a doubled or halved image "
        f"are from its scaled maps of the original, as a mean over {len(images)} images. The "
        "filters are left as they are, resampled with their L1 norm kept, or transformed as in "
        "the columns. Pooling is a 2x2 maximum of the pixels, and uses no filters.",
        table=table.assign(**percentages),
    )


def scaled(images: np.ndarray, height: int, width: int) -> np.ndarray:
    """S: bicubic and antialiased, as in the test protocols."""
    resized = ops.image.resize(
        images.astype(np.float32), (height, width), "bicubic", antialias=True
    )
    return ops.convert_to_numpy(resized)


def transformed(kernel: np.ndarray, size: int) -> np.ndarray:
    return _on_both_axes(filter_transform(len(kernel), size), kernel)


def sampled_by_centres(kernel: np.ndarray, size: int) -> np.ndarray:
    """The filter resized as an image is."""
    return _with_norm_of(
        kernel, scaled(np.moveaxis(kernel, 3, 0), size, size).transpose(1, 2, 3, 0)
    )


def sampled_by_corners(kernel: np.ndarray, size: int) -> np.ndarray:
    """The filter resized with its corners kept in place, and antialiased if it shrinks."""
    weights = bicubic(len(kernel), size) if size > len(kernel) else bicubic(size, len(kernel)).T
    return _with_norm_of(kernel, _on_both_axes(weights / weights.sum(1, keepdims=True), kernel))


Transform = Callable[[np.ndarray, int], np.ndarray]
METHODS: dict[str, tuple[Transform, ...]] = {
    "untransformed": (lambda kernel, _: kernel,),
    # The paper does not say how it samples, so this baseline gets the better of two methods.
    "sampled": (sampled_by_centres, sampled_by_corners),
    "transformed": (transformed,),
}


def errors(images: np.ndarray, kernel: np.ndarray, zoom: float) -> dict[str, float]:
    """Equation 10's relative error under each method. Padding would add an error of its own."""
    size = round((len(kernel) - 1) * zoom) + 1

    def error(fitting: np.ndarray) -> float:
        return _error(images, zoom, lambda x: convolve(x, kernel), lambda x: convolve(x, fitting))

    return {name: min(error(way(kernel, size)) for way in ways) for name, ways in METHODS.items()}


def pooling_error(images: np.ndarray, zoom: float) -> float:
    def pool(maps: np.ndarray) -> np.ndarray:
        return ops.convert_to_numpy(ops.max_pool(maps, 2))

    return _error(images, zoom, pool, pool)


def convolve(images: np.ndarray, kernel: np.ndarray, padding: str = "valid") -> np.ndarray:
    return ops.convert_to_numpy(ops.conv(images, kernel.astype(np.float32), padding=padding))


def relative_error(target: np.ndarray, actual: np.ndarray) -> float:
    """NaN where the target is all zero."""
    length = np.linalg.norm(target)
    return float(np.linalg.norm(target - actual) / length) if length else np.nan


def _error(
    images: np.ndarray,
    zoom: float,
    on_original: Callable[[np.ndarray], np.ndarray],
    on_scaled: Callable[[np.ndarray], np.ndarray],
) -> float:
    found = []
    for image in images[:, None]:
        actual = on_scaled(scaled(image, *(round(side * zoom) for side in image.shape[1:3])))
        found.append(relative_error(scaled(on_original(image), *actual.shape[1:3]), actual))
    return float(pd.Series(found).mean())


def _on_both_axes(matrix: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return np.einsum("yh,hwcf,xw->yxcf", matrix, kernel, matrix, optimize=True)


def _with_norm_of(kernel: np.ndarray, resized: np.ndarray) -> np.ndarray:
    before, after = (np.abs(each).sum((0, 1, 2)) for each in (kernel, resized))
    return resized * before / np.where(after > 0, after, 1)
