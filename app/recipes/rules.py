"""Rules for the values of settings, and the messages that refuse others."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from scaleproof.errors import UserError


@dataclass(frozen=True)
class Rule:
    """Annotates a field of a `Checked` class. It applies to each item of a tuple, not to None."""

    text: str
    holds: Callable[[Any], bool]


AT_LEAST_1 = Rule("at least 1", lambda value: value >= 1)
POSITIVE = Rule("a number above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = Rule("0 or more", lambda value: 0 <= value < math.inf)
SHARE = Rule("at least 0 and below 1", lambda value: 0 <= value < 1)


def within(low: int, high: int) -> Rule:
    return Rule(f"from {low} to {high:,}", lambda value: low <= value <= high)


@dataclass(frozen=True)
class Checked:
    """Settings that check each field against the `Rule`s in its annotation."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            items = value if isinstance(value, tuple) else [] if value is None else [value]
            for rule in getattr(field.type, "__metadata__", ()):
                if isinstance(rule, Rule):
                    require(all(map(rule.holds, items)), field.name, value, rule.text)


def require(holds: bool, setting: str, value: object, rule: str) -> None:
    """Raise a `UserError` that names the flag, its rule and the value that broke it."""
    if not holds:
        raise UserError(f"{flag(setting)} must be {rule}, not {spaced(value) or 'empty'}.")


def flag(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


def spaced(value: object) -> str:
    """A value as it is typed on the command line."""
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
