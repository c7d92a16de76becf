"""Test images that lie off centre, on the background of another.

The images' digests fix backdrops and positions, so every model and run sees the same images.
"""

import numpy as np
import pandas as pd


def backdrop_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """For each row, the next row of another class, if there is one, in the order of the digests."""
    order = np.lexsort((rows["label"].to_numpy(), rows["digest"].to_numpy(str)))
    labels = np.tile(rows["label"].to_numpy()[order], 2)
    # Where the class changes. The labels are repeated so that the search wraps around.
    changes = np.append(np.flatnonzero(np.diff(labels)) + 1, len(labels) - 1)
    following = changes[np.searchsorted(changes, np.arange(len(rows)), side="right")]
    return rows.iloc[order[following % len(rows)][np.argsort(order)]]


def on_backdrop(image: np.ndarray, backdrop: np.ndarray, digest: str) -> np.ndarray:
    """Lay a smaller image on `backdrop`, or cut a window of its size from a larger one.

    The backdrop is first rolled by half its size. That splits its own subject among the corners,
    so that the result has one correct label.
    """
    size, own = np.array(backdrop.shape[:2]), np.array(image.shape[:2])
    place = np.array([int(digest[at : at + 8], 16) for at in (0, 8)]) / 16**8
    top, left = (place * (abs(size - own) + 1)).astype(int)
    if (own >= size).all():
        return image[top : top + size[0], left : left + size[1]]
    canvas = np.roll(backdrop, size // 2, axis=(0, 1))
    canvas[top : top + own[0], left : left + own[1]] = image
    return canvas
