"""Images, filters and maps inside a plot."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D


def show(axes: Axes, pixels: np.ndarray) -> None:
    """Draw uint8 (height, width, channels)."""
    axes.imshow(
        np.squeeze(pixels, -1) if pixels.shape[-1] == 1 else pixels, "gray", vmin=0, vmax=255
    )
    bare(axes)


def outline(axes: Axes, box: np.ndarray, colour: str, between_dashes: str | None = None) -> None:
    """Draw left, top, right and bottom, which are shares of the image in `axes`."""
    x, y = box.clip(0.005, 0.995)[[[0, 2, 2, 0, 0], [1, 1, 3, 3, 1]]]
    dashes: dict[str, Any] = {"ls": "--", "gapcolor": between_dashes} if between_dashes else {}
    axes.add_line(Line2D(x, 1 - y, lw=1.5, color=colour, transform=axes.transAxes, **dashes))


def show_signed(axes: Axes, values: np.ndarray, limit: float | None = None) -> None:
    """Draw a map (height, width), red above zero and blue below."""
    limit = limit or float(np.abs(values).max()) or 1.0
    axes.imshow(values, "RdBu_r", vmin=-limit, vmax=limit)
    bare(axes)


def as_pixels(kernel: np.ndarray) -> np.ndarray:
    """A filter (height, width, channels) as an image in which mid-grey is zero."""
    return np.round(127.5 + 127.5 * kernel / (np.abs(kernel).max() or 1)).astype(np.uint8)


def mosaic(images: np.ndarray, side: int) -> np.ndarray:
    """Up to side x side uint8 images as one, in rows, on white."""
    gap = max(images.shape[1] // 16, 1)
    tiles = np.pad(
        images, [(0, side**2 - len(images)), (0, gap), (0, gap), (0, 0)], constant_values=255
    )
    return np.vstack([np.hstack(list(row)) for row in np.split(tiles, side)])[:-gap, :-gap]


def bare(axes: Axes) -> None:
    """No ticks and no frame, but room for a title and a label."""
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
