"""Matching a model's outputs to the data's classes."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array, eye_array

from scaleproof.errors import UserError
from scaleproof.wording import some


def spelled_as_data(own: Sequence[str], data: Sequence[str]) -> list[str]:
    """A model's names, with `cat` as the data's `Cat` if neither side has a second spelling."""
    ours, theirs = _spellings(own), _spellings(data)
    respelled = {
        ours[key][0]: names[0]
        for key, names in theirs.items()
        if len(names) == len(ours.get(key, ())) == 1
    }
    return [respelled.get(name, name) for name in own]


def _spellings(names: Sequence[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        found.setdefault(name.casefold(), []).append(name)
    return found


def check_known(model: str, own: Sequence[str], data: Sequence[str]) -> None:
    """The data may lack some of a model's classes, but has none that the model cannot answer."""
    if only_data := sorted(set(data) - set(own)):
        only_model = sorted(set(own) - set(data))
        raise UserError(
            f"The data has the classes {some(only_data)} where {model} has "
            f"{some(only_model) or 'no more'}. Spell them alike, keep the others with --classes, "
            "or name numbered labels with --class-names."
        )


def assumed_order(model: str, outputs: int, data: Sequence[str]) -> Sequence[str]:
    """The class of each output, for a model that names none, until images show another order."""
    numbers = tuple(map(str, range(outputs)))
    if outputs == len(data):
        return data
    if set(data) < set(numbers):
        return numbers
    advice = (
        f"Name all {outputs:,} of its outputs, in order, with --class-order."
        if outputs > len(data)
        else "Keep only its own classes with --classes."
    )
    raise UserError(
        f"{model} tells {outputs:,} classes apart, but the data has {len(data):,}: "
        f"{some(data, 10)}. {advice}"
    )


def read_class_order(given: Sequence[str]) -> list[str]:
    """`--class-order`: the names themselves, or a file of them."""
    names = list(given)
    if len(names) == 1 and os.path.isfile(names[0]):  # noqa: PTH113  (Path raises on a long name)
        lines = Path(names[0]).read_text(encoding="utf-8-sig", errors="replace").splitlines()
        names = [line.strip() for line in lines if line.strip()]
    return [unicodedata.normalize("NFC", name) for name in names]


def check_class_order(model: str, outputs: int, order: Sequence[str], data: Sequence[str]) -> None:
    lacking = sorted(set(data) - set(order))
    if lacking or len(order) != outputs:
        raise UserError(
            f"--class-order must name each of the {outputs:,} outputs of {model}, with spaces "
            f"between them or one a line in a UTF-8 file. It gives {some(order) or 'none'}"
            + (f", and lacks {some(lacking)}." if lacking else ".")
        )


def summing_matrix(own: Sequence[str], shared: Sequence[str]) -> csr_array:
    """From a probability for each output to one for each shared class. Those of one name add up."""
    place = {name: number for number, name in enumerate(shared)}
    return eye_array(len(shared), dtype=np.float32, format="csr")[[place[name] for name in own]]


def are_numbers(names: Sequence[str]) -> bool:
    """Whether the classes have no names but their numbered labels."""
    return all(name.removeprefix("-").isdecimal() for name in names)
