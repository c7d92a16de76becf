"""A table of `boxes` for `Model.predict`, matched with the photos that it names."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from pipelines.sources.boxes.given import photo_files, photo_names, tabled_boxes
from pipelines.sources.columns import plain
from pipelines.sources.locating import NoFilesError
from pipelines.sources.tables.formats import table_of
from pipelines.sources.tables.headings import EXPORTED_HEADINGS, HEADINGS
from scaleproof.boxes import GivenBox
from scaleproof.errors import UserError
from scaleproof.interface.boxes import counted_images
from scaleproof.videos import without_time
from scaleproof.wording import some

_FRAME = Path("boxes")
_PATH_HEADINGS = {*map(plain, HEADINGS["path"] + EXPORTED_HEADINGS["path"])} - {"id"}


def in_file(
    images: Any, listed: Callable[[], Iterator[Any]], path: str | os.PathLike[str]
) -> tuple[Iterable[Any], list[GivenBox]]:
    """As `with_photos`, where `listed` yields each of the `images`."""
    file = Path(os.path.expanduser(path))  # noqa: PTH111
    return _by_path(images, listed, tabled_boxes(file), file)


def in_frame(
    images: Any, listed: Callable[[], Iterator[Any]], boxes: pd.DataFrame, is_one: bool
) -> tuple[Iterable[Any], list[GivenBox]]:
    """The same for a DataFrame, whose rows need no path if `images` `is_one`."""
    positions = _positions(boxes, is_one) if images is not None else None
    frame = boxes if positions is None else boxes.assign(path=positions)
    records = enumerate(frame.rename(columns=str).to_dict("records"))
    given = tabled_boxes(table_of(_FRAME, records)) if len(frame) else []
    given = [box._replace(where=f"Row {at} of boxes") for at, box in enumerate(given)]
    if positions is None:
        return _by_path(images, listed, given, _FRAME)
    given = [box._replace(photo=int(box.name), name="") for box in given]
    return counted_images(listed(), max(positions, default=-1) + 1, exactly=False), given


def _positions(frame: pd.DataFrame, is_one: bool) -> list[int] | None:
    """Each row's image, if no path names it. `Model.objects` gives arrays no path, but an index."""
    if "path" in frame and frame["path"].isna().any():
        if frame.index.dtype.kind not in "iu" or frame.index.min() < 0:
            raise UserError("Give each row of boxes a path, or its image's position as the index.")
        return [0] * len(frame) if is_one else frame.index.tolist()
    has_paths = _PATH_HEADINGS & {plain(str(column)) for column in frame}
    return [0] * len(frame) if is_one and not has_paths else None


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
