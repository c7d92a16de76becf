"""The state of a training between two epochs, as one file."""

import io
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from pipelines.atomic import atomic_file
from scaleproof.errors import UserError

History = list[dict[str, float]]
"""One row an epoch: the columns of `history.csv`, then whatever callbacks added."""

_FILE = "state.npz"


@dataclass(frozen=True)
class Checkpoint:
    """The history and the weights are in one file, so that they are replaced atomically."""

    values: list[np.ndarray]
    history: History
    stopped: bool
    """A callback ended the training."""

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        progress = json.dumps({"history": self.history, "stopped": self.stopped})
        with atomic_file(folder / _FILE) as scratch:
            np.savez(scratch, *self.values, progress=progress)

    @classmethod
    def from_bytes(cls, stored: bytes, folder: Path | None) -> Self:
        try:
            with np.load(io.BytesIO(stored)) as arrays:
                values = [arrays[f"arr_{index}"] for index in range(len(arrays) - 1)]
                return cls(values, **json.loads(arrays["progress"].item()))
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
            raise UserError(
                f"The checkpoint in {folder} is damaged. "
                "Delete that folder, and resume to train again from the first epoch."
            ) from error


def stored_checkpoint(folder: Path | None) -> bytes:
    """The folder's checkpoint as it can be sent to other workers; empty if there is none."""
    if folder is None or not (folder / _FILE).is_file():
        return b""
    return (folder / _FILE).read_bytes()
