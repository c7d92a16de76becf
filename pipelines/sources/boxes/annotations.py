"""Photos and boxes in the form that every reader returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pipelines.examples import Example
from pipelines.portable import relative_path
from scaleproof.boxes import Corners
from scaleproof.listing import valid_utf8


class Box(NamedTuple):
    example: Example
    """Its label, and any split, group and columns."""
    photo: Path
    corners: Corners
    where: str
    """Its file, with its line or id."""
    in_shares: bool = False
    """Whether the corners are shares of the photo's width and height, and not pixels."""
    stated_size: tuple[float, float] | None = None
    """The photo's width and height according to the annotation."""
    ignored: bool = False
    """A crowd or a difficult object, which counts neither for nor against a model."""
    track: str = ""
    """Names the object that it follows through a video."""
    may_be_turned: bool = False
    """Whether `stated_size` may be from before the EXIF orientation, though the box is upright."""


@dataclass
class Annotations:
    root: Path
    """Files are named from this folder, unless they lie far from it."""
    boxes: list[Box] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    photos: dict[Path, Example] = field(default_factory=dict)
    """Every photo, with or without boxes, and its split, group and columns."""

    def name(self, file: Path) -> str:
        relative = relative_path(file, self.root)
        return valid_utf8(file.as_posix() if relative.startswith("../../") else relative)

    def add_photo(self, photo: Path, example: Example) -> None:
        if photo not in self.photos or not self.photos[photo].split:
            self.photos[photo] = example

    def add(self, box: Box) -> None:
        self.boxes.append(box)
        self.add_photo(box.photo, box.example)


def is_flag_set(name: str, value: object) -> bool:
    """Whether this attribute or column of a box marks it as one to ignore."""
    is_flag = name.lower().replace("_", "") in ("difficult", "iscrowd", "isgroupof", "ignore")
    return is_flag and str(value).strip().lower() in ("1", "1.0", "true", "yes")
