"""Matching a model's outputs to the data's classes."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from pipelines.errors import UserError
from pipelines.wording import some


def check_count(model: str, classes: int, data: Sequence[str]) -> None:
    if classes != len(data):
        raise UserError(
            f"{model} tells {classes:,} classes apart, but the data has {len(data):,}: "
            f"{some(data, 10)}. Give --data with the model's own classes."
        )


def output_order(model: str, own: Sequence[str], data: Sequence[str]) -> list[int]:
    """For each of the data's classes, the number of the output with that name."""
    if set(own) != set(data):
        only_data, only_model = sorted(set(data) - set(own)), sorted(set(own) - set(data))
        raise UserError(
            f"The data has the classes {some(only_data)} where {model} has {some(only_model)}. "
            "Spell them alike, or name numbered labels with --class-names."
        )
    position = {name: number for number, name in enumerate(own)}
    return [position[name] for name in data]


def read_class_order(given: Sequence[str], data: Sequence[str]) -> list[str]:
    """`--class-order`: the names themselves, or a file of them."""
    names = list(given)
    if len(names) == 1 and os.path.isfile(names[0]):  # noqa: PTH113  (Path raises on a long name)
        lines = Path(names[0]).read_text(encoding="utf-8-sig", errors="replace").splitlines()
        names = [line.strip() for line in lines if line.strip()]
    names = [unicodedata.normalize("NFC", name) for name in names]
    if sorted(names) != sorted(data):
        lacking = [name for name in data if name not in names]
        raise UserError(
            f"--class-order must name each of the data's {len(data):,} classes once, with spaces "
            f"between them or one a line in a UTF-8 file. It gives {some(names) or 'none'}"
            + (f", and lacks {some(lacking)}." if lacking else ".")
        )
    return names


def are_numbers(names: Sequence[str]) -> bool:
    """Whether the classes have no names but their numbered labels."""
    return all(name.removeprefix("-").isdecimal() for name in names)
