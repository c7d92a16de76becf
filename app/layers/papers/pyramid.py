"""The sizes in a filter pyramid (Kumar and Sharma 2021, Table 1)."""

from app.layers.convolution.geometry import Axis, ceil_div

_LOCAL_KERNEL = 3


def stack_axis(size: int, factor: int, kernel: int | None = None, stride: int = 1) -> Axis:
    """The convolution that takes `size` pixels to size / factor, rounded up.

    >>> [stack_axis(32, factor).kernel for factor in (4, 2, 1)]
    [25, 17, 3]
    """
    if kernel is None:
        unpadded = size - (ceil_div(size, factor) - 1) * stride
        kernel = unpadded if factor > 1 and unpadded > 0 else _LOCAL_KERNEL
    axis = _fit(size, factor, kernel, stride)
    if axis is None:
        fitting = ", ".join(map(str, kernel_sizes_that_fit(size, factor, stride)))
        raise ValueError(
            f"No padding lets a kernel of {kernel} with stride {stride} take {size} pixels to the "
            f"{ceil_div(size, factor)} that factor {factor} needs. "
            f"Kernel sizes that fit: {fitting or 'none'}."
            + (" Use a smaller stride for this stack." if stride > factor else "")
        )
    return axis


def kernel_sizes_that_fit(size: int, factor: int, stride: int = 1) -> list[int]:
    """The kernel sizes, up to the input's own, that a stack can have. The first pads least.

    >>> kernel_sizes_that_fit(32, 4)
    [25, 27, 29, 31]
    """
    return [kernel for kernel in range(1, size + 1) if _fit(size, factor, kernel, stride)]


def _fit(size: int, factor: int, kernel: int, stride: int) -> Axis | None:
    target = ceil_div(size, factor)
    padding = max(ceil_div((target - 1) * stride + kernel - size, 2), 0)
    axis = Axis(size, kernel, stride, padding, padding)
    # With as much padding as kernel, some outputs would see no pixel at all.
    return axis if axis.output == target and padding < kernel else None
