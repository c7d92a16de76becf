"""A model's input size, and how an image of another shape meets it."""

from typing import Literal

Fit = Literal["stretch", "crop", "pad"]
Shape = tuple[int, int, int]
"""Height, width and channels."""
