"""Picks the cheapest form for a shape and device.

The choice is an estimate and not a timing, so that the same run always does the same arithmetic.
Costs count multiplications at the speed of a well-filled direct convolution; the constants were
fitted to training steps and exports on two x86 cores.
"""

from functools import cache

import keras

from app.layers.convolution.banded import Banded
from app.layers.convolution.direct import Direct
from app.layers.convolution.geometry import Geometry, ceil_div
from app.layers.convolution.spectral import Spectral
from app.layers.convolution.unrolled import Unrolled

Form = Direct | Banded | Spectral

_LANES = 16
_TILES = (2, 4, 8, 16)
# What each form costs before any arithmetic, mostly in the launching of operations.
_OVERHEAD = {Unrolled: 0.0, Direct: 2e6, Banded: 4e6, Spectral: 7e6}
# Thin matrix products wait on memory more than convolutions do.
_SPECTRAL_SLOWDOWN = 1.4
# Past this kernel side, oneDNN's weight gradient leaves its fast kernels.
_LARGEST_FAST_SIDE, _LARGE_KERNEL_SLOWDOWN, _TALL_BAND_OVERHEAD = 11, 10, 4.5e6
# Accelerators have well-tuned convolutions, so they keep them up to this many kernel pixels.
_LARGEST_ON_ACCELERATOR = 32 * 32
_COST_TO_READ, _COST_TO_COPY, _COST_TO_LOOK_UP = 8, 24, 200


def choose_form(geometry: Geometry, batch_size: int, *, training: bool = True) -> Form:
    direct, spectral = Direct(geometry), Spectral(geometry)
    if _has_accelerator():
        taps = geometry.rows.kernel * geometry.columns.kernel
        return direct if taps <= _LARGEST_ON_ACCELERATOR else spectral
    width = geometry.columns.output
    tiles = [tile for tile in (*_TILES, width) if 1 < tile <= width]
    forms: list[Form] = [direct, *(Banded(geometry, tile) for tile in tiles), spectral]
    if not training:
        forms += [Unrolled(geometry, tile) for tile in (1, *tiles)]
    return min(forms, key=lambda form: _OVERHEAD[type(form)] + _cost(form, batch_size, training))


def _cost(form: Form, batch_size: int, training: bool) -> float:
    geometry = form.geometry
    is_slow = training and geometry.rows.kernel > _LARGEST_FAST_SIDE
    if isinstance(form, Banded):
        slowdown = _LARGE_KERNEL_SLOWDOWN if training and form.reach > _LARGEST_FAST_SIDE else 1
        return _banded_cost(form, batch_size) * slowdown + (_TALL_BAND_OVERHEAD if is_slow else 0)
    if isinstance(form, Spectral):
        return _SPECTRAL_SLOWDOWN * _spectral_products(form, batch_size)
    slowdown = _LARGE_KERNEL_SLOWDOWN if is_slow else 1
    return batch_size * geometry.products * _idle_lanes(geometry.filters) * slowdown


def _banded_cost(form: Banded, batch_size: int) -> float:
    geometry = form.geometry
    lookups = geometry.rows.kernel * form.reach
    inputs, outputs = lookups * form.group * geometry.channels, form.tile * geometry.filters
    each = inputs * outputs * _idle_lanes(outputs)
    if isinstance(form, Unrolled):
        each += _COST_TO_COPY * inputs + _COST_TO_LOOK_UP * lookups
    return batch_size * geometry.rows.output * form.tiles * each + _COST_TO_READ * inputs * outputs


def _spectral_products(form: Spectral, batch_size: int) -> int:
    rows, columns = form.geometry.rows, form.geometry.columns
    channels, filters = form.geometry.channels, form.geometry.filters
    down, across = form.frequencies

    def transform(height: int, width: int) -> int:
        return 2 * down * width * (height + 3 * across)

    each = (
        channels * transform(rows.size, columns.size)
        + filters * transform(rows.output, columns.output)
        + 3 * down * across * channels * filters
    )
    return batch_size * each + channels * filters * transform(rows.kernel, columns.kernel)


def _idle_lanes(filters: int) -> float:
    return ceil_div(filters, _LANES) * _LANES / filters


@cache
def _has_accelerator() -> bool:
    return any(not name.startswith("cpu") for name in keras.distribution.list_devices())
