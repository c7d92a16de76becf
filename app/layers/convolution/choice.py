"""Picks the cheapest form for a shape and device.

The choice is an estimate and not a timing, so that the same run always does the same arithmetic.
Costs count multiplications at the speed of a well-filled direct convolution; the constants were
fitted to training steps on two x86 cores.
"""

from functools import cache

import keras

from app.layers.convolution.banded import Banded
from app.layers.convolution.direct import Direct
from app.layers.convolution.geometry import Geometry, ceil_div
from app.layers.convolution.spectral import Spectral

Form = Direct | Banded | Spectral

_LANES = 16
_TILES = (2, 4, 8, 16)
_BANDED_OVERHEAD = 3e6
_SPECTRAL_OVERHEAD = 1.5e7
# Thin matrix products wait on memory more than convolutions do.
_SPECTRAL_SLOWDOWN = 1.4
# Accelerators have well-tuned convolutions, so they keep them up to this many kernel pixels.
_LARGEST_ON_ACCELERATOR = 32 * 32


def choose_form(geometry: Geometry, batch_size: int) -> Form:
    direct, spectral = Direct(geometry), Spectral(geometry)
    if _has_accelerator():
        taps = geometry.rows.kernel * geometry.columns.kernel
        return direct if taps <= _LARGEST_ON_ACCELERATOR else spectral
    width = geometry.columns.output
    banded = [Banded(geometry, tile) for tile in (*_TILES, width) if 1 < tile <= width]
    forms: list[Form] = [direct, *banded, spectral]
    return min(forms, key=lambda form: _cost(form, batch_size))


def _cost(form: Form, batch_size: int) -> float:
    geometry = form.geometry
    rows, columns = geometry.rows, geometry.columns
    channels, filters = geometry.channels, geometry.filters
    if isinstance(form, Direct):
        return batch_size * geometry.products * _idle_lanes(filters)
    if isinstance(form, Banded):
        band = rows.kernel * form.reach * form.group * channels * form.tile * filters
        each = band * rows.output * form.tiles * _idle_lanes(form.tile * filters)
        return batch_size * each + _LANES * band + _BANDED_OVERHEAD

    down, across = form.frequencies

    def transform(height: int, width: int) -> int:
        return 2 * down * width * (height + 3 * across)

    each = (
        channels * transform(rows.size, columns.size)
        + filters * transform(rows.output, columns.output)
        + 3 * down * across * channels * filters
    )
    kernel = channels * filters * transform(rows.kernel, columns.kernel)
    return _SPECTRAL_SLOWDOWN * (batch_size * each + kernel) + _SPECTRAL_OVERHEAD


def _idle_lanes(filters: int) -> float:
    return ceil_div(filters, _LANES) * _LANES / filters


@cache
def _has_accelerator() -> bool:
    return any(not name.startswith("cpu") for name in keras.distribution.list_devices())
