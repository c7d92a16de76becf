"""The ways in which a training with valid settings can still fail."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from scaleproof.errors import UserError


class DivergedError(UserError):
    """The loss or the weights stopped being finite."""


class OutOfMemoryError(UserError):
    """A device could not hold the model or a step."""


@contextmanager
def out_of_memory_explained() -> Iterator[None]:
    """Turn TensorFlow's and Python's ways of running out of memory into `OutOfMemoryError`."""
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise OutOfMemoryError(
            "Training ran out of memory. Lower --batch-size or --image-size, "
            "or choose a smaller network."
        ) from error
