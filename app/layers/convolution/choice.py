"""Picks the cheapest form for a shape and device.

The choice is an estimate and not a timing, so that the same run always does the same arithmetic.
Costs count multiplications at the speed of a well-filled direct convolution; the constants were
fitted to training steps and exports on two x86 cores.
"""

import os
import re
from functools import cache

import keras
import numpy as np

from app.layers.convolution.banded import Banded
from app.layers.convolution.direct import Direct
from app.layers.convolution.geometry import Geometry, ceil_div
from app.layers.convolution.spectral import Spectral
from app.layers.convolution.unrolled import Unrolled

Form = Direct | Banded | Spectral

_TILES = (2, 4, 8, 16)
# What each form costs before any arithmetic, mostly in the launching of operations.
_OVERHEAD = {Unrolled: 0.0, Direct: 2e6, Banded: 4e6, Spectral: 7e6}
# Thin matrix products wait on memory more than convolutions do. Narrow vectors slow them less than
# they slow a convolution's gradients.
_SPECTRAL_SLOWDOWN, _SPECTRAL_SLOWDOWN_IN_8_LANES = 1.4, 0.85
# A layer with no more channels than this reads the images, which need no gradient.
_IMAGE_CHANNELS = 3
# Past this kernel side, oneDNN's weight gradient leaves its fast kernels.
_LARGEST_FAST_SIDE, _LARGE_KERNEL_SLOWDOWN, _TALL_BAND_OVERHEAD = 11, 10, 4.5e6
# Accelerators have well-tuned convolutions, so they keep them up to this many kernel pixels.
_LARGEST_ON_ACCELERATOR = 32 * 32
_COST_TO_READ, _COST_TO_COPY, _COST_TO_LOOK_UP = 8, 24, 200
# A transform's cost for each pixel grows with the side, and a smaller batch leaves its lanes idle.
_LARGEST_FUSED_SIDE, _SMALLEST_FUSED_BATCH = 96, 8


def choose_form(geometry: Geometry, batch_size: int, *, training: bool = True) -> Form:
    direct, spectral = Direct(geometry), Spectral(geometry)
    if _has_accelerator():
        taps = geometry.rows.kernel * geometry.columns.kernel
        return direct if taps <= _LARGEST_ON_ACCELERATOR else spectral
    width = geometry.columns.output
    tiles = [tile for tile in (*_TILES, width) if 1 < tile <= width]
    forms: list[Form] = [direct, *(Banded(geometry, tile) for tile in tiles), spectral]
    forms += [Unrolled(geometry, tile) for tile in ((1,) if training else (1, *tiles))]
    return min(forms, key=lambda form: _OVERHEAD[type(form)] + _cost(form, batch_size, training))


def is_worth_fusing(geometry: Geometry, batch_size: int) -> bool:
    """Whether the convolution after a pyramid should share the pyramid's spectra."""
    is_small = max(geometry.rows.size, geometry.columns.size) <= _LARGEST_FUSED_SIDE
    return is_small and batch_size >= _SMALLEST_FUSED_BATCH and not _has_accelerator()


def _cost(form: Form, batch_size: int, training: bool) -> float:
    geometry = form.geometry
    is_slow = training and geometry.rows.kernel > _LARGEST_FAST_SIDE
    if isinstance(form, Banded):
        slowdown = _LARGE_KERNEL_SLOWDOWN if training and form.reach > _LARGEST_FAST_SIDE else 1
        cost = _banded_cost(form, batch_size, training)
        return cost * slowdown + (_TALL_BAND_OVERHEAD if is_slow else 0)
    if isinstance(form, Spectral):
        factor = _SPECTRAL_SLOWDOWN_IN_8_LANES if training and _lanes() == 8 else _SPECTRAL_SLOWDOWN
        return factor * _spectral_products(form, batch_size)
    slowdown = _LARGE_KERNEL_SLOWDOWN if is_slow else 1
    return batch_size * geometry.products * _waste(geometry, 1, 1, training) * slowdown


def _banded_cost(form: Banded, batch_size: int, training: bool) -> float:
    geometry = form.geometry
    lookups = geometry.rows.kernel * form.reach
    inputs, outputs = lookups * form.group * geometry.channels, form.tile * geometry.filters
    is_unrolled = isinstance(form, Unrolled)
    each = inputs * outputs * _waste(geometry, form.group, form.tile, training and not is_unrolled)
    if is_unrolled:
        copying = _COST_TO_COPY * inputs + _COST_TO_LOOK_UP * lookups
        each += copying * (2 if training else 1)  # the gradient is scattered back
    return batch_size * geometry.rows.output * form.tiles * each + _COST_TO_READ * inputs * outputs


def _spectral_products(form: Spectral, batch_size: int) -> int:
    rows, columns = form.geometry.rows, form.geometry.columns
    channels, filters = form.geometry.channels, form.geometry.filters
    down, across = form.basis.down, form.basis.across

    def transform(height: int, width: int) -> int:
        return 2 * down * width * (height + 2 * across)

    each = (
        channels * transform(rows.size, columns.size)
        + filters * transform(rows.output, columns.output)
        + 4 * down * across * channels * filters
    )
    return batch_size * each + 2 * channels * filters * transform(rows.kernel, columns.kernel)


def _waste(geometry: Geometry, group: int, tile: int, training: bool) -> float:
    """Work done for each useful product, with `group` input and `tile` output pixels as one."""
    over_filters = _idle_lanes(tile * geometry.filters)
    if not training or geometry.channels <= _IMAGE_CHANNELS:
        return over_filters
    # One of training's three passes fills its vectors with channels, and spans the input's width.
    columns = geometry.columns
    widening = columns.size / (columns.output * columns.stride)
    return (2 * over_filters + _idle_lanes(group * geometry.channels) * widening) / 3


def _idle_lanes(values: int) -> float:
    """Vector lanes occupied for each useful value."""
    return ceil_div(values, _lanes()) * _lanes() / values


def _lanes() -> int:
    """How many float32 values oneDNN's vectors hold."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    return 16 if _has_avx512() and not re.fullmatch("SSE41|AVX|AVX2.*", limit) else 8


@cache
def _has_avx512() -> bool:
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    return any(name in ("AVX512F", "X86_V4") for name in extensions.get("found", ()))


@cache
def _has_accelerator() -> bool:
    if keras.backend.backend() == "torch":  # for which Keras 3.15 lists no devices
        import torch

        return torch.accelerator.is_available()
    return any(not name.startswith("cpu") for name in keras.distribution.list_devices())
