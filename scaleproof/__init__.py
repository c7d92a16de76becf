"""Train, measure and use image classifiers that keep working when objects change size.

The commands' flags are keywords here: `--batch-size 32` is `batch_size=32`, `--zoom 0.5 1.5` is
`zoom=(0.5, 1.5)` and `--no-export` is `export=False`. A mistake raises `UserError`.
"""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING, Any

from scaleproof.errors import UserError
from scaleproof.packages import imported

if TYPE_CHECKING:  # The functions import what they need, so that importing this module is quick.
    from app.calls import TrainedRun
    from app.evaluation.results import Results
    from scaleproof.interface.model import Model

__version__ = "0.8.0"
__all__ = ["UserError", "__version__", "evaluate", "load", "train"]


def train(data: str | PathLike[str] | None = None, **flags: Any) -> TrainedRun | Any:
    """Train a model, measure its accuracy at each scale and export it, as `scaleproof train` does.

    Args:
        data: What `--data` takes. The default is a built-in sample of Fashion-MNIST.
        **flags: Any other flag, such as `recipe`, `backbone`, `epochs`, `out` or `resume`.

    Returns:
        The run, which stands for its folder wherever a path is taken. It has `history()`,
        `scales()`, `report_path` and `export_path()`. In a cluster, all but the chief get None.

    Example:
        >>> run = train("photos", recipe="lenet5", epochs=2, out="runs/first")
        >>> run.history()["epoch"].tolist()
        [1, 2]
    """
    return imported("app.calls").train(data, flags)


def load(model: str | PathLike[str], **flags: Any) -> Model:
    """Load a model to `predict` with or, if it was trained on boxes, to find `objects`.

    Args:
        model: A run, an export, or any file that `scaleproof evaluate` takes. An export that has
            a `model.onnx` needs no TensorFlow.
        **flags: For a model from elsewhere, those of `evaluate` that describe it, such as
            `pixel_range` and `class_order`.

    Example:
        >>> model = load("runs/first")
        >>> model.class_names
        ('blue', 'green', 'red')
        >>> answers = model.predict(["photos/red/0.png", np.zeros((48, 64, 3), np.uint8)])
        >>> answers.columns.tolist(), len(answers)
        (['path', 'label', 'probability'], 2)
    """
    from scaleproof.interface.loading import load_model

    return load_model(model, flags)


def evaluate(*models: str | PathLike[str], **flags: Any) -> Results:
    """Score models on the same images and write a report, as `scaleproof evaluate` does.

    Args:
        *models: Runs, exports or models from elsewhere. The first is the baseline.
        **flags: Any flag, such as `data`, `protocol` or `out`.

    Returns:
        Each table as a DataFrame, named as its file is: `scales`, `by`, `predictions` and so on.

    Example:
        >>> scales = evaluate("runs/first", data="photos").scales
        >>> scales[["model", "protocol"]].drop_duplicates().values.tolist()
        [['first', 'seven-scales']]
    """
    return imported("app.calls").evaluate(models, flags)
