"""What a model that finds objects states about itself. Layers, exports and the server share it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Detection:
    threshold: float
    """A candidate with at least this probability is an object. Validation photos chose it."""
    close_up_side: int
    """An image whose longer side has at most this many pixels is read as one object's close-up."""
    photo_aspect: float = 0.0
    """The usual training photo's longer side over its shorter, or 0 if that is nearly square."""

    def is_close_up(self, longer: Any, shorter: Any) -> Any:
        """From an image's sides, as numbers or float tensors.

        One that has the training photos' proportions, and is not tiny, is a reduced whole photo.
        """
        has_other_shape = abs(longer - self.photo_aspect * shorter) > 0.005 * longer
        return (longer <= self.close_up_side) & (
            has_other_shape | (longer < self.close_up_side / 2)
        )
