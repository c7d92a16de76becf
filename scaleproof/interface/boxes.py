"""The `boxes` of `Model.predict`, as arrays or as a table, matched with their images."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from scaleproof.boxes import GivenBox, listed_boxes
from scaleproof.errors import UserError
from scaleproof.inference.inputs import each_image
from scaleproof.packages import imported
from scaleproof.wording import counted

_TABLES = "app.inference.box_tables"
"""Tables are read as training reads them, which needs no TensorFlow."""


def with_photos(images: Any, boxes: Any, channels: int) -> tuple[Iterable[Any], list[GivenBox]]:
    """The photos to read, in the order that the boxes number them, and the boxes."""
    import pandas as pd

    def listed() -> Iterator[Any]:
        return each_image(images, channels, Counter(), _refuse)

    if isinstance(boxes, str | os.PathLike):
        return imported(_TABLES).in_file(images, listed, boxes)
    is_one = not isinstance(images, Iterator) and len([*islice(listed(), 2)]) == 1
    if isinstance(boxes, pd.DataFrame):
        return imported(_TABLES).in_frame(images, listed, boxes, is_one)
    if images is None:
        raise UserError("Give the images that these boxes lie in, or boxes as a table with paths.")
    by_photo = _arrays(boxes, is_one)
    return counted_images(listed(), len(by_photo), exactly=True), listed_boxes(by_photo)


def _arrays(boxes: Any, is_one: bool) -> list[list[Any]]:
    """Each image's boxes. A single box or a single image needs no list around it."""
    try:
        parts = [np.asarray(part, float) for part in boxes]
        shapes = {part.shape for part in parts}
        if shapes == {()} or (is_one and shapes <= {(4,)}):
            parts = [np.array(parts)]
    except (TypeError, ValueError):
        parts = [np.zeros(1)]
    if any(part.size and (part.ndim > 2 or part.shape[-1:] != (4,)) for part in parts):
        raise UserError(
            "boxes must hold, for each image, an array or a list of [xmin, ymin, xmax, ymax]. It "
            "may also be a DataFrame or a table's file, with a path and those four columns."
        )
    return [[*map(tuple, part.reshape(-1, 4).tolist())] for part in parts]


def counted_images(images: Iterator[Any], wanted: int, *, exactly: bool) -> Iterator[Any]:
    """A generator's length is known only at its end."""
    count = 0
    for image in islice(images, wanted):
        count += 1
        yield image
    count += sum(1 for _ in images) if exactly else 0
    if count != wanted:
        raise UserError(
            f"boxes is for {counted(wanted, 'image')}, but images holds {count:,}. Give each "
            "image its own list of boxes, which may be empty."
        )


def _refuse(problem: str) -> None:
    raise UserError(f"{problem}.")
