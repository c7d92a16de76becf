"""Named sets of scaled test images, as data."""

from dataclasses import dataclass
from typing import Literal

ProtocolName = Literal[
    "seven-scales",
    "seven-scales-mirror",
    "seven-scales-clutter",
    "seven-scales-smear",
    "center-crops",
    "resolutions",
    "unscaled",
    "photos",
    "scenes",
    "scenes-painted-out",
]
Fill = Literal[
    "black", "mirror", "clutter", "smear", "scene", "painted-out", "surroundings", "none"
]


@dataclass(frozen=True)
class View:
    """One way to show an image at the input size. The default only fits it."""

    keep: float = 1.0
    """Share of each side that is cut from the centre and resized to the input size."""
    zoom: float = 1.0
    """Factor by which that is then resized, to be centred in the input."""
    fill: Fill = "black"
    """What surrounds an image that has become smaller than the input. `view_images` draws the
    plain fills. `render` also draws `clutter` (off centre on another image) and those that need a
    box: the real `scene`, the same `painted-out`, and the `surroundings` of a training record.
    With `none`, `zoom` resamples the whole image before it is fitted, and cuts nothing off."""

    @property
    def is_whole(self) -> bool:
        return self.fill == "none"

    @property
    def is_scene(self) -> bool:
        return self.fill in ("scene", "painted-out")

    @property
    def scale(self) -> int:
        """How large objects appear, as a whole percentage."""
        return round(100 * self.zoom / self.keep)

    def zoomed(self, size: tuple[int, int]) -> tuple[int, int]:
        return max(round(size[0] * self.zoom), 1), max(round(size[1] * self.zoom), 1)


@dataclass(frozen=True)
class Protocol:
    """The views under which every test image is scored."""

    name: ProtocolName
    views: tuple[View, ...]

    @property
    def needs_boxes(self) -> bool:
        return self.name == PHOTOS or self.views[0].is_scene

    @property
    def scales(self) -> tuple[int, ...]:
        return tuple(view.scale for view in self.views)


def scale_noun(protocol: str) -> str:
    """What sentences call the quantity that a protocol varies."""
    return "resolution" if protocol == RESOLUTIONS else "scale"


def _seven_scales(fill: Fill) -> tuple[View, ...]:
    return tuple(View(zoom=zoom, fill=fill) for zoom in (1.5, 1.4, 1.2, 1.0, 0.8, 0.6, 0.5))


def _scenes(fill: Fill) -> tuple[View, ...]:
    return tuple(View(zoom=zoom, fill=fill) for zoom in (1.5, 1.0, 0.7, 0.5, 0.35, 0.25))


DEFAULT_PROTOCOL: ProtocolName = "seven-scales"
CONTROL: ProtocolName = "scenes-painted-out"
RESOLUTIONS: ProtocolName = "resolutions"
PHOTOS: ProtocolName = "photos"

PROTOCOLS: dict[str, Protocol] = {
    protocol.name: protocol
    for protocol in (
        # Kumar and Sharma 2021
        Protocol("seven-scales", _seven_scales("black")),
        # The same scales, with no black frame that reveals the scale
        Protocol("seven-scales-mirror", _seven_scales("mirror")),
        Protocol("seven-scales-clutter", _seven_scales("clutter")),
        # A border that no augmentation offers, so that no model can have learned it
        Protocol("seven-scales-smear", _seven_scales("smear")),
        # Xu, Xiao, Zhang, Yang and Zhang 2014
        Protocol("center-crops", tuple(View(keep=side / 32) for side in (32, 28, 24))),
        # For small objects anywhere in a photo, which a crop would cut off
        Protocol(RESOLUTIONS, tuple(View(zoom=z, fill="none") for z in (1.5, 1, 0.7, 0.5, 0.35))),
        # For data whose objects already vary in size
        Protocol("unscaled", (View(),)),
        # Whole photos with all their boxes, which are matched to the objects that a model finds
        Protocol(PHOTOS, (View(),)),
        # Real surroundings, for data with boxes, and a control with the object painted out
        Protocol("scenes", _scenes("scene")),
        Protocol(CONTROL, _scenes("painted-out")),
    )
}
