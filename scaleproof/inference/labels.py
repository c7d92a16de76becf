"""From a model's outputs to its label. Every export and command chooses it here."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

UNKNOWN = "unknown"
"""The label where the output `is_known` is false. A class of this name shares it."""


def with_unknown(class_names: Sequence[str]) -> tuple[str, ...]:
    """The possible labels of a model that has the output `is_known`."""
    return (*class_names, *[UNKNOWN] * (UNKNOWN not in class_names))


def choose(
    outputs: Mapping[str, Any], class_names: Sequence[str], ops: Any = np
) -> tuple[Sequence[str], Any]:
    """The possible labels, which start with the classes, and the index of each image's label.

    `ops` is `numpy`, or `tensorflow` while an export is traced, so use only what both have.
    """
    likeliest = ops.argmax(outputs["probabilities"], axis=-1)
    if "is_known" not in outputs:
        return class_names, likeliest
    names = with_unknown(class_names)
    return names, ops.where(outputs["is_known"], likeliest, names.index(UNKNOWN))


def ranked(
    outputs: Mapping[str, np.ndarray], class_names: Sequence[str], top_k: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Each image's label and then its likeliest other classes, and their probabilities: (n, k).

    `unknown` is no class, so its probability is 0 and it never passes a caller's threshold.
    """
    names, chosen = choose(outputs, class_names)
    given = outputs["probabilities"]
    probabilities = np.pad(given, [(0, 0), (0, len(names) - len(class_names))])
    priority = np.where(np.arange(len(names)) == chosen[:, None], np.inf, probabilities)
    order = np.argsort(-priority, axis=1, kind="stable")[:, : min(top_k, given.shape[1])]
    return np.array(names, object)[order], np.take_along_axis(probabilities, order, axis=1)
