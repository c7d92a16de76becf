"""A command's flags as Python's keywords. The settings classes declare both, so the two agree."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from types import NoneType
from typing import Any, NamedTuple, TypeVar, get_args, get_type_hints

from tyro.conf import Suppress

from scaleproof.errors import UserError
from scaleproof.interface.values import converted

Settings = TypeVar("Settings")


class Flag(NamedTuple):
    """A field of the class `owner`, whose instance lies in a field named `group`."""

    owner: type
    field: str
    group: str
    hint: Any
    annotated: Any
    """The hint with its marks for the command line."""
    value: Any


def with_keywords(settings: Settings, keywords: Mapping[str, object]) -> Settings:
    """The dataclass with these flags set, at whatever depth they lie."""
    return with_values(settings, values_of(flags_of(settings), keywords))


def flags_of(settings: Any, group: str = "") -> dict[str, Flag]:
    """The flags of a dataclass and of those nested in it, by keyword."""
    flags: dict[str, Flag] = {}
    for name, flag in _fields(settings, group):
        flags |= flags_of(flag.value, flag.field) if is_dataclass(flag.value) else {name: flag}
    return flags


def values_of(flags: Mapping[str, Flag], keywords: Mapping[str, object]) -> dict[str, Any]:
    """The keywords as their flags' types. `None` is dropped, unless the flag can have it."""
    for name in keywords:
        if name not in flags:
            raise UserError(_unknown(name, list(flags)))
    return {
        name: converted(name, value, flags[name].hint)
        for name, value in keywords.items()
        if value is not None or NoneType in get_args(flags[name].hint)
    }


def with_values(settings: Any, values: Mapping[str, object]) -> Any:
    """All of a class's fields change at once, because its checks may relate several."""
    changes = {}
    for name, flag in _fields(settings):
        if is_dataclass(flag.value):
            changes[flag.field] = with_values(flag.value, values)
        elif name in values:
            changes[flag.field] = values[name]
    return replace(settings, **changes)


def _fields(settings: Any, group: str = "") -> Iterator[tuple[str, Flag]]:
    """Each field that the command line shows, and its keyword."""
    hints = get_type_hints(type(settings))
    annotated = get_type_hints(type(settings), include_extras=True)
    for field in fields(settings):
        marks = getattr(annotated[field.name], "__metadata__", ())
        hint, value = hints[field.name], getattr(settings, field.name)
        is_absent_group = value is None and any(map(is_dataclass, get_args(hint)))
        if Suppress not in marks and not is_absent_group:
            renamed = [mark.name for mark in marks if getattr(mark, "name", None)]
            flag = Flag(type(settings), field.name, group, hint, annotated[field.name], value)
            yield next(iter(renamed), field.name).replace("-", "_"), flag


def _unknown(name: str, known: list[str]) -> str:
    if name.startswith("no_") and name[3:] in known:
        return f"There is no keyword {name}. Write {name[3:]}=False."
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
    guess = f" Did you mean {close[0]}?" if close else ""
    return f"There is no keyword {name}.{guess} The keywords are: {', '.join(sorted(known))}."
