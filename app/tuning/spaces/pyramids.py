"""SFCNN's filter pyramids."""

import logging
from dataclasses import replace
from functools import cached_property
from typing import Any

from app.layers.pyramid import kernel_sizes_that_fit, stack_axis
from app.recipes.networks import Sfcnn
from app.tuning.settings import spaced
from app.tuning.spaces.base import Dimension, Space, choices, numbers, subsets
from app.tuning.trials import Values
from pipelines.errors import UserError

_STACKS = (1, 2, 3, 4)
_FACTORS = (1, 2, 3, 4, 6, 8)
_FILTERS = (2, 4, 6, 8, 12)
_KERNELS_A_FACTOR = 4
_UPSCALING = {
    "interpolation": ("bilinear", "nearest", "bicubic"),
    "gradient": ("signed_max", "max", "exact"),
}

_log = logging.getLogger(__name__)


class Pyramids(Space):
    """A set of factors, largest first, and for each a kernel size that fits the input."""

    narrowed_by = (
        "try_stacks",
        "try_factors",
        "try_kernel_sizes",
        "try_filters",
        "try_interpolation",
        "try_gradient",
    )
    rate_multiples = (0.25, 0.5, 1, 2, 4)

    def network_dimensions(self) -> list[Dimension]:
        asked = self.narrowing
        kernels = self._kernels_by_factor()
        stacks = choices(asked.try_stacks, (*_STACKS, len(self._given.factors)))
        pyramids = subsets(sorted(kernels, reverse=True), stacks)
        if not pyramids:
            raise UserError(
                f"--try-stacks {spaced(stacks)} needs more factors than {spaced(sorted(kernels))}, "
                "since each stack has its own. Add to --try-factors or --try-kernel-sizes."
            )
        dimensions = [Dimension("factors", pyramids, adds_weights=True)]
        for factor, sizes in kernels.items():
            having = tuple(each for each in pyramids if factor in numbers(each))
            if self._is_square:
                dimensions.append(Dimension(f"kernel_{factor}", sizes, True, ("factors", having)))
        filters = choices(asked.try_filters, (*_FILTERS, self._given.filters))
        dimensions.append(Dimension("filters", filters, adds_weights=True))
        if upscaled := tuple(each for each in pyramids if each != "1"):
            for name, default in _UPSCALING.items():
                ways = choices(getattr(asked, f"try_{name}"), default)
                dimensions.append(Dimension(name, ways, only_if=("factors", upscaled)))
        return dimensions

    def network_values(self) -> Values:
        return self._spelled(self._given)

    def network_for(self, values: Values) -> Sfcnn:
        factors = numbers(values["factors"])
        kernels = tuple(int(values[f"kernel_{each}"]) for each in factors if self._is_square)
        upscaling: dict[str, Any] = {name: values[name] for name in _UPSCALING if name in values}
        return replace(
            self._given,
            filters=int(values["filters"]),
            factors=factors,
            kernel_sizes=kernels or None,
            **upscaling,
        )

    def stand_in(self, values: Values) -> tuple[Sfcnn, int]:
        """One stack of 1x1 filters that hands as many channels to the rest of the network."""
        network = self.network_for(values)
        height, width, channels = self.shape
        areas = [size**2 for size in network.kernel_sizes or ()] or [
            stack_axis(height, factor).kernel * stack_axis(width, factor).kernel
            for factor in network.factors
        ]
        pointwise = Sfcnn(filters=network.filters * len(areas), factors=(1,), kernel_sizes=(1,))
        return pointwise, network.filters * channels * (sum(areas) - len(areas))

    def settings(self, values: Values) -> Values:
        return {
            "factors": values["factors"],
            "kernel_sizes": spaced(self.network_for(values).kernel_sizes or ()),
            **{name: values.get(name, "") for name in ("filters", *_UPSCALING, "learning_rate")},
        }

    def baseline_title(self) -> str:
        is_published = self.network_values() == self._spelled(Sfcnn())
        return "the paper's pyramid" if is_published else super().baseline_title()

    @cached_property
    def _given(self) -> Sfcnn:
        network = self.recipe.network
        assert isinstance(network, Sfcnn)
        if len(set(network.factors)) < len(network.factors):
            raise UserError(
                f"A search gives each stack its own factor, unlike --factors "
                f"{spaced(network.factors)}. Leave out the repeated one."
            )
        if not self._is_square:
            advice = "Kernel sizes are searched only on a square input, which --image-size gives."
            if network.kernel_sizes or self.narrowing.try_kernel_sizes:
                raise UserError(advice)
            _log.info(advice)
        return network

    @property
    def _is_square(self) -> bool:
        return self.shape[0] == self.shape[1]

    def _spelled(self, network: Sfcnn) -> Values:
        values: Values = {"factors": spaced(sorted(network.factors, reverse=True))}
        if self._is_square:
            sizes = network.kernel_sizes or [
                stack_axis(self.shape[0], factor).kernel for factor in network.factors
            ]
            values |= {f"kernel_{f}": size for f, size in zip(network.factors, sizes, strict=True)}
        values["filters"] = network.filters
        if network.factors != (1,):
            values |= {name: getattr(network, name) for name in _UPSCALING}
        return values

    def _kernels_by_factor(self) -> dict[int, tuple[int, ...]]:
        """The factors that can be used, with the kernel sizes of each."""
        asked, side, own = self.narrowing, min(self.shape[:2]), self.network_values()
        factors = choices(asked.try_factors, (*_FACTORS, *self._given.factors))
        if factors[-1] > side:
            raise UserError(f"A factor of {factors[-1]} is larger than the input's {side} pixels.")
        fitting = {factor: kernel_sizes_that_fit(side, factor) for factor in factors}
        if not asked.try_kernel_sizes:
            return {
                factor: choices(
                    (), [*sizes[:_KERNELS_A_FACTOR], own.get(f"kernel_{factor}", sizes[0])]
                )
                for factor, sizes in fitting.items()
            }
        kept = {
            factor: tuple(size for size in sizes if size in asked.try_kernel_sizes)
            for factor, sizes in fitting.items()
        }
        unused = set(asked.try_kernel_sizes).difference(*kept.values())
        unserved = [factor for factor in asked.try_factors if not kept[factor]]
        if unused or unserved:
            cause = (
                f"No factor can have a kernel of {min(unused)}"
                if unused
                else f"None of --try-kernel-sizes fits factor {unserved[0]}"
            )
            fits = (
                f"factor {f}: {spaced(sizes[:_KERNELS_A_FACTOR])}" for f, sizes in fitting.items()
            )
            raise UserError(
                f"{cause} at {side} pixels. The smallest that fit are {'; '.join(fits)}."
            )
        return {factor: sizes for factor, sizes in kept.items() if sizes}
