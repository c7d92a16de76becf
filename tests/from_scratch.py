"""A `robust` run without a backbone, on the tiny data set of shapes."""

from filelock import FileLock

from app import train
from app.runs import Run

SMALL = ["--recipe", "robust", "--batch-size", "12", "--scout-widths", "8", "8"]
SMALL += ["--scout-images", "600"]


def robust_run(shared_folder, tiny_npz):
    """Trained and exported once for all tests. Copy its folder before changing it."""
    folder = shared_folder / "from-scratch"
    with FileLock(shared_folder / "from-scratch.lock"):
        if not folder.exists():
            flags = [*SMALL, "--widths", "8", "8", "--epochs", "25", "--fills", "black"]
            paths = ["--data", tiny_npz, "--out", folder / "run", "--export-to", folder / "exports"]
            train.main([*flags, *map(str, paths)])
    return Run.open(folder / "run")
