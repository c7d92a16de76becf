"""What a training is asked to do, and whether a run was asked the same."""

import dataclasses
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tyro

from app.recipes import DEFAULT_RECIPE, PRESETS, Recipe
from app.recipes.networks import Pretrained, backbone_of, settings_of
from app.recipes.rules import Checked, flag, spaced, within
from app.recipes.scan import ScanSettings
from app.recipes.settings import Precision
from app.recipes.unused import unused_settings
from pipelines.settings import DataSettings
from pipelines.views.protocols import ProtocolName
from scaleproof.errors import UserError
from scaleproof.shapes import Shape


@dataclass(frozen=True)
class ExportSettings:
    """Where a run's model goes once it is trained."""

    export: bool = True
    """Write a SavedModel when training ends."""
    name: str | None = None
    """Export as the next version of this model. The default is a new model named as the run."""
    export_to: Path = Path("saved_models")
    """Folder of exported models."""
    allow_changed_classes: tyro.conf.FlagCreatePairsOff[bool] = False
    """Export under --name although its last version has other classes."""

    def absolute(self) -> Self:
        """The same target, for a resume from another working directory."""
        return dataclasses.replace(self, export_to=self.export_to.absolute())


@dataclass(frozen=True)
class WarmStart:
    """The finished run whose weights another begins with."""

    folder: str = field(compare=False)
    run_id: str
    class_names: tuple[str, ...]
    input_shape: Shape
    keeps_head: bool = field(default=False, compare=False)
    """The data has too few of its classes' images to train them, so their logits are held."""

    def __str__(self) -> str:
        return self.folder


@dataclass(frozen=True)
class Plan(Checked):
    """The settings of one run."""

    data: DataSettings = field(default_factory=DataSettings)
    recipe: Recipe = PRESETS[DEFAULT_RECIPE]
    export: ExportSettings = field(default_factory=ExportSettings)
    protocols: Annotated[tuple[ProtocolName, ...], tyro.conf.arg(name="protocol")] = ()
    """Sets of scaled test images to measure on. The default is photos and scenes for data with
    boxes, and otherwise seven-scales."""
    by: Annotated[tuple[str, ...], tyro.conf.arg(metavar="COLUMN [COLUMN ...]")] = ()
    """Also give accuracy against object_pixels, image_pixels or columns of your table."""
    seed: Annotated[int, within(0, 2**31 - 1)] = 0
    """Seed for the first weights, the order of the images and their augmentation."""
    precision: Literal["auto"] | Precision = "auto"
    """Of the training steps. The saved model and its evaluation are always float32."""
    start_from: tyro.conf.Suppress[WarmStart | None] = None
    typed: tyro.conf.Suppress[tuple[str, ...] | None] = field(default=None, compare=False)
    """The flags or keywords that the user gave. With None, every setting counts as chosen."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.recipe.check_image_size(self.data.image_size)

    @classmethod
    def of(cls, record: "Plan") -> Self:
        """The plan alone, without what a run or a search stores beside it."""
        return cls(**{each.name: getattr(record, each.name) for each in dataclasses.fields(cls)})

    def deciding_flags(self) -> dict[str, Any]:
        """The settings on which the results depend, by the names of their flags."""
        recipe = self.recipe
        flags: dict[str, Any] = {"recipe": recipe.name, "protocol": self.protocols}
        flags |= {"seed": self.seed, "precision": self.precision, "known_rate": recipe.known_rate}
        flags["backbone"] = backbone_of(recipe.network)
        flags |= {setting.name: value for setting, value in settings_of(recipe.network)}
        groups = (self.data, recipe.schedule, recipe.augmentation, recipe.incremental, recipe.scan)
        for group in groups:
            flags |= dataclasses.asdict(group) if group else {}
        del flags["data"], flags["image_root"], flags["reading_version"], flags["check_mirror"]
        del flags["undrawn"]
        if flags.pop("check_scan", False):
            flags["scan"] = None
        return flags | {"start_from": self.start_from or recipe.start_from}

    def conflicts(self, stored: "Plan", holder: str = "run") -> list[str]:
        """The flags that differ from those stored. Data and export may have moved.

        A flag that neither command had is not compared, since its default may have changed.
        """
        asked = self.deciding_flags()
        undecided = {
            "precision": self.precision == "auto",
            "protocol": not self.protocols,
            "mirror": self.recipe.augmentation.check_mirror,
            "known_rate": stored.recipe.known_rate == 1 and "known_rate" not in (self.typed or ()),
        }
        for name in ("linear_readers", "skip_second_look"):  # earlier runs lack these defaults
            undecided[name] = name not in (*(self.typed or ()), *(stored.typed or ()))
        if not stored.recipe.scan:  # it began before there was a scan
            undecided |= dict.fromkeys({*vars(ScanSettings())} - {*(self.typed or ())}, True)
        for name in ("weights_sha256", "commit", "pixel_range", "pixel_mean", "pixel_std"):
            is_unset = asked.get(name) == getattr(Pretrained, name)  # a run settles these itself
            undecided[name] = is_unset and name not in (stored.typed or ())
        compared = {name for name in asked if not undecided.get(name)}
        if self.recipe.name != stored.recipe.name:
            compared = {"recipe"}
        elif self.typed is not None and stored.typed is not None:
            compared &= {"start_from", *self.typed, *stored.typed}
        return self.differences(stored, compared, holder)

    def differences(self, stored: "Plan", names: Container[str], holder: str = "run") -> list[str]:
        """A clause for each of these flags that `holder`, a run or a search, has otherwise."""
        theirs = stored.deciding_flags()
        return [
            f"{flag(name)} is {_shown(value)}, but the {holder} has {_shown(theirs.get(name))}"
            for name, value in self.deciding_flags().items()
            if name in names and value != theirs.get(name)
        ]

    def unused_flags(self, has_boxes: bool | None = None) -> dict[str, str]:
        """The flags that would do nothing with these settings, each with the reason."""
        unused = () if self.export.export else ("name", "export_to")
        reasons = dict.fromkeys(unused, "with --no-export, nothing is exported")
        if not (self.export.export and self.export.name):
            reasons["allow_changed_classes"] = "it needs an export with a --name"
        return reasons | unused_settings(self.recipe, self.data.close_ups, has_boxes)

    def refuse_unused_flags(self, has_boxes: bool | None = None) -> None:
        """Turning off what is off anyway, as with False, 0 or None, is no mistake."""
        values = self.deciding_flags() | vars(self.export)
        for name, reason in self.unused_flags(has_boxes).items():
            if name in (self.typed or ()) and values.get(name):
                raise UserError(f"{flag(name)} would do nothing: {reason}. Leave it out.")


def _shown(value: object) -> str:
    return "unset" if value in (None, ()) else spaced(value)
