"""From a run to its export, and from an export to the run that it has a copy of."""

from pathlib import Path

from app.runs.run import Manifest, Run
from scaleproof.errors import UserError
from scaleproof.inference.exports import read_card
from scaleproof.inference.run_copies import RunCopy


def export_of(folder: Path) -> Path:
    """The latest version that the run in this folder was exported as."""
    run = Run.open(folder)
    version = run.export_path()
    if version is None or read_card(version).run_id != run.manifest().run_id:
        raise UserError(
            f"The run {run.folder} has no export, or its export was moved or replaced. "
            f"Write one with `scaleproof export {run.folder}`."
        )
    return version


def copied_run(copy: RunCopy) -> Run:
    """Refuses an export that has lost the record of the images that it must not be scored on."""
    return Run.open(copy.path) if copy.packed is None else _PackedRun(copy)


class _PackedRun(Run):
    def __init__(self, copy: RunCopy) -> None:
        super().__init__(copy.path)
        self._copy = copy

    def exists(self) -> bool:
        return True

    def manifest(self) -> Manifest:
        return Manifest.from_json(self._copy.unpacked["recipe"], self.folder)

    def seen(self) -> dict[str, str]:
        return dict(self._copy.unpacked["seen"])
