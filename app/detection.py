"""What a model that finds objects states about itself. Layers, exports and the server share it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Detection:
    threshold: float
    """A candidate with at least this probability is an object. Validation photos chose it."""
    close_up_side: int
    """An image whose longer side has at most this many pixels is read as one object's close-up."""
