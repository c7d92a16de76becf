"""The `boxes` of `Model.predict`, as arrays or as a table, matched with their images."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipelines.sources.boxes.given import photo_files, photo_names, tabled_boxes
from pipelines.sources.columns import plain
from pipelines.sources.locating import NoFilesError
from pipelines.sources.tables.formats import table_of
from pipelines.sources.tables.headings import EXPORTED_HEADINGS, HEADINGS
from scaleproof.boxes import GivenBox, listed_boxes
from scaleproof.errors import UserError
from scaleproof.inference.inputs import each_image
from scaleproof.videos import without_time
from scaleproof.wording import counted, some

_FRAME = Path("boxes")
_PATH_HEADINGS = {*map(plain, HEADINGS["path"] + EXPORTED_HEADINGS["path"])} - {"id"}


def with_photos(images: Any, boxes: Any, channels: int) -> tuple[Iterable[Any], list[GivenBox]]:
    """The photos to read, in the order that the boxes number them, and the boxes."""

    def listed() -> Iterator[Any]:
        return each_image(images, channels, Counter(), _refuse)

    if isinstance(boxes, str | os.PathLike):
        file = Path(os.path.expanduser(boxes))  # noqa: PTH111
        return _by_path(images, listed, tabled_boxes(file), file)
    is_one = not isinstance(images, Iterator) and len([*islice(listed(), 2)]) == 1
    if isinstance(boxes, pd.DataFrame):
        positions = _positions(boxes, is_one) if images is not None else None
        frame = boxes if positions is None else boxes.assign(path=positions)
        records = enumerate(frame.rename(columns=str).to_dict("records"))
        given = tabled_boxes(table_of(_FRAME, records)) if len(frame) else []
        given = [box._replace(where=f"Row {at} of boxes") for at, box in enumerate(given)]
        if positions is None:
            return _by_path(images, listed, given, _FRAME)
        given = [box._replace(photo=int(box.name), name="") for box in given]
        return _counted(listed(), max(positions, default=-1) + 1, exactly=False), given
    if images is None:
        raise UserError("Give the images that these boxes lie in, or boxes as a table with paths.")
    by_photo = _arrays(boxes, is_one)
    return _counted(listed(), len(by_photo), exactly=True), listed_boxes(by_photo)


def _positions(frame: pd.DataFrame, is_one: bool) -> list[int] | None:
    """Each row's image, if no path names it. `Model.objects` gives arrays no path, but an index."""
    if "path" in frame and frame["path"].isna().any():
        if frame.index.dtype.kind not in "iu" or frame.index.min() < 0:
            raise UserError("Give each row of boxes a path, or its image's position as the index.")
        return [0] * len(frame) if is_one else frame.index.tolist()
    has_paths = _PATH_HEADINGS & {plain(str(column)) for column in frame}
    return [0] * len(frame) if is_one and not has_paths else None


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


def _counted(images: Iterator[Any], wanted: int, *, exactly: bool) -> Iterator[Any]:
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


def _by_path(
    images: Any, listed: Callable[[], Iterator[Any]], given: list[GivenBox], table: Path
) -> tuple[list[Path], list[GivenBox]]:
    is_folder = isinstance(images, str | os.PathLike) and os.path.isdir(os.path.expanduser(images))  # noqa: PTH111, PTH112
    if images is None or is_folder:
        try:
            return photo_files(given, table, images and os.fspath(images)), given
        except NoFilesError as error:
            raise UserError(str(error).replace("with --image-root", "as images")) from None
    by_end = defaultdict(set)
    for file in (Path(image).absolute() for image in listed() if isinstance(image, str)):
        for start in range(len(file.parts)):
            by_end[Path(*file.parts[start:])].add(file)
    files: list[Path] = []
    for name, time in map(without_time, photo_names(given)):
        places = ((table.parent / name).absolute(), Path(name).absolute(), Path(name))
        found = next((by_end[place] for place in places if place in by_end), set())
        if len(found) != 1:
            fault = f"could be any of {some(sorted(found))}" if found else "is not among the images"
            raise UserError(f"{name!r} in {table} {fault}. Give each row the path of one of them.")
        files += (Path(f"{file}{time}") for file in found)
    return files, given


def _refuse(problem: str) -> None:
    raise UserError(f"{problem}.")
