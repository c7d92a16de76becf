"""The settings of the search for small objects."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Suppress, arg

from app.recipes.rules import require

SMALL_BACKBONE = "hf://timm/mobilenetv3_large_100.ra_in1k"


@dataclass(frozen=True)
class ScanSettings:
    """Finding small objects in large photos."""

    scan: bool = True
    """Search each photo at its own resolution. With boxes, that finds every object. Without them
    or either flag, the training and validation photos decide."""
    scan_reader: Literal["auto", "convnet", "sicnn", "backbone"] = "auto"
    """What reads the windows: a small network from scratch, the same as tied columns, or the frozen
    backbone. The default tries the first, and the last if that leaves room."""
    scan_steps: int | None = None
    """Training steps of a reader from scratch and, with boxes, of the scan. The default grows with
    the data."""
    scan_backbone: Annotated[str, arg(metavar="BACKBONE")] = SMALL_BACKBONE
    """The network that scans: timm's MobileNet or EfficientNet, or a folder that holds one."""
    check_scan: Suppress[bool] = True
    """The photos have yet to decide whether `scan` stays on."""

    def __post_init__(self) -> None:
        if (
            "://" not in self.scan_backbone
            and (folder := Path(self.scan_backbone).expanduser()).is_dir()
        ):
            object.__setattr__(self, "scan_backbone", str(folder.absolute()))
        steps = self.scan_steps
        require(steps is None or 8 <= steps <= 10**7, "scan_steps", steps, "from 8 to 10,000,000")
