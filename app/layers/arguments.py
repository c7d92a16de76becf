"""Checks on the layers' arguments. Each quotes the value that it got."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import keras


def positive(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"`{name}` takes whole numbers of 1 or more. Received: {value!r}")
    return int(value)


def positives(name: str, values: Any) -> tuple[int, ...]:
    checked = tuple(positive(name, v) for v in values) if isinstance(values, Iterable) else ()
    if not checked:
        raise ValueError(f"`{name}` must list at least one number. Received: {values!r}")
    return checked


def factors(name: str, values: Any) -> tuple[float, ...]:
    listed = tuple(values) if isinstance(values, Iterable) else ()
    if not listed or not all(isinstance(v, Real) and 0 < float(v) < math.inf for v in listed):
        raise ValueError(f"`{name}` must list numbers above 0. Received: {values!r}")
    return tuple(map(float, listed))


def share(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise ValueError(f"`{name}` takes a number from 0 to 1. Received: {value!r}")
    return float(value)


def pair(name: str, value: Any) -> tuple[int, int]:
    """One number for both axes, or (height, width)."""
    values = positives(name, value if isinstance(value, Iterable) else (value, value))
    if len(values) != 2:
        raise ValueError(f"`{name}` takes a number or (height, width). Received: {value!r}")
    return values[0], values[1]


def one_of(name: str, value: Any, choices: Sequence[str]) -> str:
    if value not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(choices)}. Received: {value!r}")
    return value


def padding(value: Any) -> str | int:
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0:
        return int(value)
    if value not in ("same", "valid"):
        raise ValueError(
            f'`padding` must be "same", "valid" or a number of pixels. Received: {value!r}'
        )
    return value


def data_format(value: Any) -> str:
    """Refuse channels first, also as Keras's default: the layer would read the wrong axes."""
    if (value or keras.config.image_data_format()) != "channels_last":
        raise ValueError(
            "This layer takes only (batch, height, width, channels). Give it such tensors and "
            f'`data_format="channels_last"`. Received: {value!r}, with Keras\'s default '
            f"{keras.config.image_data_format()!r}"
        )
    return "channels_last"


def image_shape(shape: Sequence[Any]) -> tuple[int, int, int]:
    """Height, width and channels of a batch's shape."""
    if len(shape) != 4 or None in shape[1:]:
        raise ValueError(
            "Expected (batch, height, width, channels) with a known height, width and channels. "
            f"Received: {tuple(shape)}"
        )
    return shape[1], shape[2], shape[3]
