"""The folder that `evaluate` writes. It may replace an earlier evaluation, and nothing else."""

import re
from pathlib import Path

from app.runs import is_run
from app.runs.folder import check_writable
from pipelines.views.protocols import PROTOCOLS
from scaleproof.errors import UserError

_OURS = re.compile(
    r"(baselines|scales|classes|predictions|summary|differences|hit_rates|by|calibration|thresholds)\.csv"
    r"|(objects(_by|_thresholds)?|detections|photo_labels)\.csv|photos-recall(-\d+)?\.png"
    r"|other_classes\.csv|report\.html|(training|by(-\d+)?)\.png"
    rf"|({'|'.join(PROTOCOLS)})-(accuracy|precision|samples|confusion|flips|reliability)(-\d+)?\.png"
)
_HEADERS = {
    "predictions.csv": b"model,protocol,scale,source,",
    "objects.csv": b"model,class,photos,objects,threshold,",
    "other_classes.csv": b"model,class,images,unknown,",
}
"""An evaluation has at least one of these."""


def check_destination(folder: Path) -> None:
    """Refuse before any work is done, creating nothing."""
    if is_run(folder):
        raise UserError(f"{folder} is a run, whose files are never replaced. Give another --out.")
    check_writable(folder)
    if (taken := earlier_files(folder)) and not _is_evaluation(folder):
        raise UserError(
            f"{folder} has a {taken[0].name} that `evaluate` did not write. Give another --out."
        )


def earlier_files(folder: Path) -> list[Path]:
    """The files in `folder` that have one of the names that `evaluate` writes."""
    return sorted(path for path in folder.glob("*") if _OURS.fullmatch(path.name))


def _is_evaluation(folder: Path) -> bool:
    for name, header in _HEADERS.items():
        if (folder / name).is_file():
            with (folder / name).open("rb") as table:
                return table.read(len(header)) == header
    return False
