"""Settings for data and augmentation. Commands parse them before TensorFlow is imported."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, Self

from tyro.conf import Suppress, arg

from pipelines.rules import Rules
from scaleproof.errors import UserError
from scaleproof.shapes import Fit

Undrawn = Literal["validation", "test"]

NONE = "none"
"""In place of a column's name: use no column for this."""


@dataclass(frozen=True, kw_only=True)
class ReadingSettings:
    """How to read classes and groups, where the defaults cannot."""

    classes: tuple[str, ...] | None = None
    """Keep only these classes."""
    path_column: str | None = None
    """A table's column of file names, if its heading is not a usual one."""
    label_column: str | None = None
    """Its column of classes. With none, folders name the classes despite any label file."""
    group_column: str | None = None
    """Its column of groups, each of which stays in one split, or none. The default is a column
    that names patients, videos or the like."""
    split_column: str | None = None
    """Its column of splits or folds, or none to have the splits drawn."""
    test_fold: Annotated[str | None, arg(metavar="VALUE")] = None
    """The value in that column that marks the test images."""
    validation_fold: Annotated[str | None, arg(metavar="VALUE")] = None
    """The value that marks the validation images."""
    image_root: str | None = None
    """The folder that a table's paths start from. The default is found beside the table."""
    group_pattern: Annotated[str | None, arg(metavar="REGEX")] = None
    """An image's group is this pattern's first capture in its path, as in '(patient\\d+)_'."""
    label_case: Literal["auto", "ignore", "keep"] = "auto"
    """Whether labels that differ only in letter case, as Cat and cat, are one class."""
    multi_label_check: bool = True
    """Stop at photos with several labels, such as `daisy roses` beside `daisy` and `roses`."""


@dataclass(frozen=True)
class DataSettings(ReadingSettings):
    """Which images to use, and how to split and size them."""

    data: str | None = None
    """A folder of class folders, a CSV of paths and labels, boxes as COCO, YOLO, Pascal VOC or a
    CSV, an .npz file, a folder of IDX files, or tfds:NAME.
    The default is a built-in sample of Fashion-MNIST."""
    image_size: int | None = None
    """Side of the model's square input. The default is the images' own size if they are small
    enough, and otherwise the recipe's."""
    fit: Fit = "stretch"
    """How an image of another shape meets the input: stretch all of it, crop its centre, or pad it
    with black."""
    class_names: tuple[str, ...] | None = None
    """Names for numbered labels, in order from label 0."""
    split_seed: int = 0
    """Seed for the splits that the data does not bring."""
    validation_fraction: float = 0.1
    """Share of the training images kept for validation, if the data has no such split."""
    test_fraction: float = 0.2
    """Share of the images kept for testing, if the data has no such split."""
    skip_unreadable: bool = False
    """List broken images and go on without them."""
    close_ups: bool = False
    """With boxes, train on the objects' crops alone, and not on their surroundings."""
    near_duplicates: bool = True
    """Keep copies, bursts and video frames of one scene in one split."""
    reading_version: Suppress[int] = 5
    """The stored format whose rules read and split the data, so that a run keeps its splits."""
    undrawn: Suppress[tuple[Undrawn, ...] | None] = None
    """The splits for which cross-validation stands in. With None, `train` has yet to decide."""

    def __post_init__(self) -> None:
        if self.image_size is not None and self.image_size < 1:
            raise UserError(f"--image-size must be at least 1, not {self.image_size}.")
        if self.split_seed < 0:
            raise UserError(f"--split-seed must be 0 or more, not {self.split_seed}.")
        for flag, share in (("validation", self.validation_fraction), ("test", self.test_fraction)):
            if not 0 < share < 1:
                raise UserError(f"--{flag}-fraction must lie between 0 and 1, not {share}.")

    @property
    def rules(self) -> Rules:
        return Rules(self.reading_version)

    @property
    def lacks_test(self) -> bool:
        """Cross-validation stands in for the test split too."""
        return "test" in (self.undrawn or ())

    def at(self, location: str | None, image_root: str | None = None) -> Self:
        """The same settings for data in this place, from any working directory."""
        root = image_root or self.image_root
        return replace(
            self, data=location, image_root=root and str(Path(root).expanduser().absolute())
        )


@dataclass(frozen=True)
class Augmentation:
    """Random changes to training images."""

    mirror: bool = False
    """Mirror half of the training images. Without either flag, a recipe that mirrors does so only
    if no class can be told from its mirror images."""
    shift: float = 0.0
    """Move each training image by up to this share of its size."""
    zoom: tuple[float, float] = (1.0, 1.0)
    """Rescale each training image by a factor drawn from this range, evenly in its logarithm."""
    fills: tuple[Literal["black", "mirror", "colour", "clutter"], ...] = (
        "black",
        "mirror",
        "colour",
    )
    """What surrounds a shrunk or shifted image, drawn for each one. With a mix, a model cannot
    read the scale off one kind of frame. `clutter` is another training image."""
    off_centre: float = 0.0
    """Share of the rescaled images that lie anywhere in the frame, not at its centre."""
    unzoomed: float = 0.0
    """Share of the training images that --zoom leaves at their own size."""
    scene_zoom: float = 0.25
    """With boxes, the smallest factor, in place of --zoom's. Real surroundings are the fill."""
    check_mirror: Suppress[bool] = False
    """The training images have yet to decide whether `mirror` stays on."""

    def __post_init__(self) -> None:
        if not 0 <= self.shift <= 0.5:
            raise UserError(f"--shift must lie between 0 and 0.5, not {self.shift}.")
        if not 0.1 <= self.zoom[0] <= self.zoom[1] <= 4:
            raise UserError(
                "--zoom takes the smallest and then the largest factor, from 0.1 to 4, as in "
                f"--zoom 0.5 1.5, not {self.zoom[0]:g} {self.zoom[1]:g}."
            )
        for flag, share in (("off-centre", self.off_centre), ("unzoomed", self.unzoomed)):
            if not 0 <= share <= 1:
                raise UserError(f"--{flag} must lie between 0 and 1, not {share}.")
        if not 0.25 <= self.scene_zoom <= 1:
            raise UserError(f"--scene-zoom must lie between 0.25 and 1, not {self.scene_zoom}.")
        if not self.fills:
            raise UserError("--fills needs at least one of black, mirror, colour and clutter.")

    @property
    def headroom(self) -> float:
        """How much larger than the input an image must be, so that no zoom blurs it."""
        return max(1.0, *self.zoom)
