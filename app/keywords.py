"""A command's flags as Python's keywords. The settings classes declare both, so the two agree."""

import difflib
import numbers
import os
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from types import NoneType
from typing import Any, TypeVar, get_args, get_type_hints

from pydantic import TypeAdapter, ValidationError
from tyro.conf import Suppress

from pipelines.errors import UserError

Settings = TypeVar("Settings")


def with_keywords(settings: Settings, keywords: Mapping[str, object]) -> Settings:
    """The dataclass with these flags set, at whatever depth they lie.

    `None` leaves a flag at its default, unless it is one of the flag's values.
    """
    known = dict(flags_of(settings))
    for name in keywords:
        if name not in known:
            raise UserError(_unknown(name, list(known)))
    given = {
        name: converted(name, value, known[name])
        for name, value in keywords.items()
        if value is not None or NoneType in get_args(known[name])
    }
    return _replaced(settings, given)


def flags_of(settings: Any) -> Iterator[tuple[str, Any]]:
    """Each keyword, and its type."""
    for field, name, hint in _fields(settings):
        value = getattr(settings, field)
        yield from flags_of(value) if is_dataclass(value) else [(name, hint)]


def converted(name: str, value: object, hint: Any) -> Any:
    """The value as its flag's type. One value stands for a list of one."""
    if getattr(value, "ndim", 0) > 1:
        raise UserError(
            f"{name} takes no {type(value).__name__}. Save it, and give the file's path."
        )
    plain, adapter = _plain(value), TypeAdapter(hint)
    problem = "Give a list, whose order is fixed"
    for candidate in () if isinstance(value, Set | Mapping) else (plain, (plain,)):
        try:
            result = adapter.validate_python(candidate)
        except ValidationError as error:
            if candidate is plain or problem == "Input should be a valid tuple":
                first = error.errors()[0]
                problem = "It needs more values" if first["type"] == "missing" else first["msg"]
            continue
        if isinstance(plain, bool) and not isinstance(result, bool):
            problem = "It is not a switch"
            break
        return _at_home(result)
    raise UserError(f"{name} cannot be {reprlib.repr(value)}. {problem}.")


def _fields(settings: Any) -> Iterator[tuple[str, str, Any]]:
    """The name, keyword and type of each field that the command line shows."""
    hints = get_type_hints(type(settings))
    annotated = get_type_hints(type(settings), include_extras=True)
    for field in fields(settings):
        marks = getattr(annotated[field.name], "__metadata__", ())
        hint, value = hints[field.name], getattr(settings, field.name)
        is_absent_group = value is None and any(map(is_dataclass, get_args(hint)))
        if Suppress not in marks and not is_absent_group:
            renamed = [mark.name for mark in marks if getattr(mark, "name", None)]
            yield field.name, next(iter(renamed), field.name).replace("-", "_"), hint


def _replaced(settings: Any, given: Mapping[str, object]) -> Any:
    """All of a class's fields change at once, because its checks may relate several."""
    changes = {}
    for field, name, _ in _fields(settings):
        if is_dataclass(value := getattr(settings, field)):
            changes[field] = _replaced(value, given)
        elif name in given:
            changes[field] = given[name]
    return replace(settings, **changes)


def _plain(value: Any) -> Any:
    """Numbers and paths as they would be typed, and arrays, lists and ranges as tuples."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if getattr(value, "shape", None) == ():  # one of NumPy's scalars
        value = value.item()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return tuple(map(_plain, value))
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return str(value) if is_number else value


def _at_home(value: Any) -> Any:
    """Expand `~` in paths, as a shell would have."""
    if isinstance(value, tuple):
        return tuple(map(_at_home, value))
    # `Path.expanduser` raises on a name such as `~draft`.
    return Path(os.path.expanduser(value)) if isinstance(value, Path) else value  # noqa: PTH111


def _unknown(name: str, known: list[str]) -> str:
    if name.startswith("no_") and name[3:] in known:
        return f"There is no keyword {name}. Write {name[3:]}=False."
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
    guess = f" Did you mean {close[0]}?" if close else ""
    scope = "With this recipe, the" if "recipe" in known else "The"
    return f"There is no keyword {name}.{guess} {scope} keywords are: {', '.join(sorted(known))}."
