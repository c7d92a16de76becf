"""Python's values as the types of the commands' flags."""

import numbers
import os
import reprlib
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from scaleproof.errors import UserError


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
        return _with_home_expanded(result)
    raise UserError(f"{name} cannot be {reprlib.repr(value)}. {problem}.")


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


def _with_home_expanded(value: Any) -> Any:
    """Expand `~` in paths, as a shell would have."""
    if isinstance(value, tuple):
        return tuple(map(_with_home_expanded, value))
    # `Path.expanduser` raises on a name such as `~draft`.
    return Path(os.path.expanduser(value)) if isinstance(value, Path) else value  # noqa: PTH111
