"""A command line for nested settings: only the flags that were typed, and help in groups."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, make_dataclass
from functools import cache
from typing import Annotated, Any

from docstring_parser import parse_from_object
from tyro.conf import arg

from app.console import parse
from app.keywords import Flag

_COMMON = (
    *("data", "classes", "recipe", "backbone", "epochs", "batch_size", "learning_rate"),
    *("image_size", "trials", "start_from", "out", "resume", "name"),
)
"""The flags that the help opens with."""
_GROUPS = {"": "run", "plan": "run", "recipe": "network", "trunk": "network"}
"""By the field that holds the flag, where the group is not named after that field."""


def names_in(words: Sequence[str]) -> list[str]:
    """The keyword of each flag in a command line."""
    flags = (word[2:].partition("=")[0] for word in words if word.startswith("--"))
    return [flag.replace("-", "_").removeprefix("no_") for flag in flags]


def parse_typed(
    flags: Mapping[str, Flag], words: Sequence[str], prog: str, summary: str | None
) -> dict[str, Any]:
    """The value of each flag in `words`. As `parse` does, it exits on a mistake or on `--help`."""
    groups: dict[str, list[str]] = {}
    for name, flag in flags.items():
        if name not in _COMMON:
            groups.setdefault(_GROUPS.get(flag.group, flag.group), []).append(name)
    fields = _fields(flags, [name for name in _COMMON if name in flags])
    for title, names in groups.items():
        group = _dataclass(_fields(flags, names), "")
        fields.append((f"{title}_group", Annotated[group, arg(name=title)]))
    parsed: Any = parse(_dataclass(fields, summary), words, prog=prog)
    values = dict(vars(parsed))
    for title in groups:
        values |= vars(getattr(parsed, f"{title}_group"))
    return {name: values[name] for name in names_in(words) if name in flags}


def _fields(flags: Mapping[str, Flag], names: Collection[str]) -> list[Any]:
    fields = []
    for name in names:
        flag = flags[name]
        text = _docstrings(flag.owner).get(flag.field)
        fields.append((name, Annotated[flag.annotated, arg(help=text)], field(default=flag.value)))
    return fields


def _dataclass(fields: list[Any], summary: str | None) -> Any:
    made = make_dataclass("Flags", fields, kw_only=True, eq=False, repr=False)
    made.__doc__ = summary
    return made


@cache
def _docstrings(owner: type) -> dict[str, str]:
    """Of the class's fields, inherited ones included."""
    found = (each for base in owner.__mro__[-2::-1] for each in parse_from_object(base).params)
    return {each.arg_name: " ".join((each.description or "").split()) for each in found}
