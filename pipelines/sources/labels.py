"""From labels as a source gives them to class names and class numbers."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from scaleproof.errors import UserError
from scaleproof.wording import some

_log = logging.getLogger(__name__)


def number_classes(
    labels: Sequence[str | int], names: Sequence[str] | None
) -> tuple[tuple[str, ...], np.ndarray]:
    """The class names and each label's position among them.

    Classes are the labels that occur, sorted. `names` renames numbered labels or reorders text.
    """
    # macOS stores accents apart from their letters, and other systems do not.
    spelled = {label: _composed(label) if isinstance(label, str) else label for label in {*labels}}
    classes = sorted(set(spelled.values()))
    class_names = [str(label) for label in classes]
    if names is not None:
        classes, class_names = _apply_names(classes, [_composed(name) for name in names])
    position = {label: number for number, label in enumerate(classes)}
    return tuple(class_names), np.array([position[spelled[label]] for label in labels], np.int64)


def warn_of_lookalikes(names: Sequence[str]) -> None:
    """7, 007 and 7.0 may or may not be one class."""
    looks = [re.sub(r"^0*(\d+)(\.0+)?$", r"\1", name) for name in names]
    counts = Counter(looks)
    if alike := [name for name, look in zip(names, looks, strict=True) if counts[look] > 1]:
        _log.warning("These look like spellings of one class, but stay apart: %s.", some(alike))


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _apply_names(classes: list, names: list[str]) -> tuple[list, list[str]]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"--class-names repeats {some(repeated)}. Give each class its own name.")
    if not all(name.strip() for name in names):
        raise UserError("--class-names has an empty name. Give each class a name.")
    if set(names) == set(classes):
        return names, names
    if not all(str(label).removeprefix("-").isdecimal() for label in classes):
        raise UserError(
            f"--class-names gives {some(names)}, but the classes are already named "
            f"{some(classes)}. Leave the flag out, or give those names in the order you want."
        )
    classes = sorted(classes, key=int)
    numbers = [int(label) for label in classes]
    if len(names) == len(classes):
        return classes, names
    if len(set(numbers)) < len(numbers) or numbers[0] < 0 or numbers[-1] >= len(names):
        raise UserError(
            f"--class-names gives {len(names)} names, but there are {len(classes)} classes, with "
            f"labels from {numbers[0]} to {numbers[-1]}. Give one name for each, with spaces "
            "between them."
        )
    present = set(numbers)
    unused = [name for number, name in enumerate(names) if number not in present]
    _log.warning("Leaving out class %s, which no image has.", some(unused))
    return classes, [names[number] for number in numbers]
