"""From a model's outputs to its label. Every export and command chooses it here."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def choose(
    outputs: Mapping[str, Any], class_names: Sequence[str], ops: Any = np
) -> tuple[Sequence[str], Any]:
    """The possible labels, which start with the classes, and the index of each image's label.

    `ops` is `numpy`, or `tensorflow` while an export is traced, so use only what both have.
    """
    return class_names, ops.argmax(outputs["probabilities"], axis=-1)


def ranked(
    outputs: Mapping[str, np.ndarray], class_names: Sequence[str], top_k: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Each image's label and then its next likeliest classes, and their probabilities: (n, k)."""
    order = np.argsort(-outputs["probabilities"], axis=1, kind="stable")[:, :top_k]
    probabilities = np.take_along_axis(outputs["probabilities"], order, axis=1)
    names, order[:, 0] = choose(outputs, class_names)
    return np.array(names, object)[order], probabilities
