"""The shape of one convolution."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    """A convolution along the height or the width, in pixels."""

    size: int
    kernel: int
    stride: int = 1
    before: int = 0
    after: int = 0

    @classmethod
    def padded(cls, size: int, kernel: int, stride: int, padding: str | int) -> "Axis":
        """Padding is a number of pixels on each side, or "same" or "valid" as in `Conv2D`."""
        if padding == "same":
            total = max((ceil_div(size, stride) - 1) * stride + kernel - size, 0)
            return cls(size, kernel, stride, total // 2, total - total // 2)
        pixels = 0 if isinstance(padding, str) else padding
        if kernel > size + 2 * pixels:
            raise ValueError(
                f"A kernel of {kernel} pixels does not fit an input of {size} with padding="
                f"{padding!r}. Use a larger input, a smaller kernel or more padding."
            )
        return cls(size, kernel, stride, pixels, pixels)

    @property
    def output(self) -> int:
        return (self.size + self.before + self.after - self.kernel) // self.stride + 1


@dataclass(frozen=True)
class Geometry:
    """Takes (batch, rows.size, columns.size, channels) to (batch, ..., filters)."""

    rows: Axis
    columns: Axis
    channels: int
    filters: int

    @property
    def kernel_shape(self) -> tuple[int, int, int, int]:
        return (self.rows.kernel, self.columns.kernel, self.channels, self.filters)

    @property
    def output_shape(self) -> tuple[int, int, int]:
        return (self.rows.output, self.columns.output, self.filters)

    @property
    def products(self) -> int:
        """Multiplications for one image, by the definition."""
        taps = self.rows.kernel * self.columns.kernel * self.channels
        return self.rows.output * self.columns.output * self.filters * taps


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
