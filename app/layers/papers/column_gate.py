"""Choosing among columns that look at one image at different scales."""

import math
from typing import Any

import keras
from keras import ops

from app.layers import arguments
from app.layers.composite import Composite
from app.layers.convolution import Tensor
from app.layers.looks.locator import Locator, Look
from app.layers.looks.windows import around, coverage, read_windows, whole_frame
from pipelines.augment.jitter import Draws, jitter

_TARGET_SPREAD = 0.6
"""The deviation, in columns, of the Gaussian around the true scale that the gate learns."""
_UNSCALED_SHARE = 0.2


@keras.saving.register_keras_serializable(package="scaleproof")
class ColumnGate(Composite, Locator):
    """Scores a ladder of concentric windows, and returns the best few.

    The column for scale s is a window of s times the image's side, so it shows an object of s times
    the training size at the training size. The middle column is the whole image.

    In training it returns only the middle column, so the classifier sees nothing rescaled. The gate
    itself learns without labels: it rescales each image by a random factor within the columns'
    range, and predicts the column that undoes that.

    Args:
        network: From pixels to a logit for each column, smallest scale first.
        columns_per_octave: Columns for each doubling of the scale.
        read_columns: How many of the best columns it returns.
        recentre: Centre the columns on the object, which must lie on a plain background.
        shift: With `recentre`, training moves the centre by up to this share of the image.
        seed: For the draws in training.
    """

    def __init__(
        self,
        network: keras.Model,
        columns_per_octave: int = 4,
        read_columns: int = 3,
        recentre: bool = False,
        shift: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.network, self.recentre = network, recentre
        self.columns_per_octave = arguments.positive("columns_per_octave", columns_per_octave)
        self.read_columns = arguments.positive("read_columns", read_columns)
        self.shift, self.seed = arguments.share("shift", shift), seed
        if self.columns % 2 == 0 or self.columns < read_columns:
            raise ValueError(
                "`network` must have an odd number of outputs, and at least `read_columns`. "
                f"Received: {self.columns} outputs and read_columns={read_columns}"
            )
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.built = True

    @property
    def columns(self) -> int:
        return self.network.output_shape[-1]

    @property
    def scales(self) -> list[float]:
        """Of each column."""
        return [self._scale_of(column) for column in range(self.columns)]

    def call(self, pixels: Tensor, training: bool = False) -> dict[str, Tensor]:
        """As `locate`. The `scores` sum to 1, and `gate_logits` are those of all the columns."""
        pixels = ops.cast(pixels, "float32")
        centres = ops.zeros_like(pixels[:, 0, 0, :1]) + ops.array([0.5, 0.5])
        if self.recentre:
            centres, pixels = _centred(pixels)
        if training:
            if self.recentre:
                centres += self.shift * (2 * self._uniform(ops.shape(centres)) - 1)
            boxes = around(centres[:, None], 1.0)
            scores = ops.ones_like(boxes[..., 0])
            return {"boxes": boxes, "scores": scores, "locator_loss": self._loss(pixels)}
        logits = ops.cast(self.network(pixels, training=False), "float32")
        best, columns = ops.top_k(logits, self.read_columns)
        boxes = around(centres[:, None], self._scale_of(ops.cast(columns, "float32"))[..., None])
        scores = ops.exp(best - ops.logsumexp(best, 1, keepdims=True))  # softmax warns of 1 column
        return {"boxes": boxes, "scores": scores, "gate_logits": logits}

    def locate(self, look: Look, training: bool = False) -> dict[str, Tensor]:
        return self(look.pixels, training=training)

    def _scale_of(self, column: Tensor) -> Tensor:
        return 2.0 ** ((column - self.columns // 2) / self.columns_per_octave)

    def _uniform(self, shape: tuple[Any, ...]) -> Tensor:
        return keras.random.uniform(shape, dtype="float32", seed=self.seed_generator)

    def _loss(self, pixels: Tensor) -> Tensor:
        """Each image's cross-entropy. The fills vary, so that no one frame gives the scale away."""
        draws = self._uniform((len(Draws._fields), ops.shape(pixels)[0]))
        copies, placements = jitter(
            pixels,
            (pixels.shape[1], pixels.shape[2]),
            Draws(*ops.unstack(draws, len(Draws._fields))),
            _background(pixels)[:, 0, 0],
            roll=None,
            zoom=(self.scales[0], self.scales[-1]),
            fills=("black", "mirror", "colour"),
            off_centre=0.0,
            unzoomed=_UNSCALED_SHARE,
        )
        logits = ops.cast(self.network(ops.clip(copies, 0, 255), training=True), "float32")
        truth = ops.log(placements[:, :1]) * self.columns_per_octave / math.log(2)
        distances = ops.arange(self.columns, dtype="float32") - self.columns // 2 - truth
        targets = ops.softmax(-ops.square(distances / _TARGET_SPREAD) / 2)
        return -ops.sum(targets * ops.log_softmax(logits), axis=1)


def _background(pixels: Tensor) -> Tensor:
    """The mean colour of the four corners, (batch, 1, 1, channels)."""
    ends = (slice(None, 1), slice(-1, None))
    return sum(pixels[:, row, column] for row in ends for column in ends) / 4


def _centred(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The centroid (batch, 2) of what differs from the background, and the images moved to it."""
    background, size = _background(pixels), pixels.shape[1:3]
    # The small constant centres a blank image.
    mass = ops.sum(ops.abs(pixels - background), axis=3) + 1e-3

    def mean_place(profile: Tensor) -> Tensor:
        places = (ops.arange(profile.shape[1], dtype="float32") + 0.5) / profile.shape[1]
        return ops.sum(profile * places, axis=1) / ops.sum(profile, axis=1)

    centres = ops.stack([mean_place(ops.sum(mass, axis)) for axis in (1, 2)], axis=1)
    windows = around(centres[:, None], 1.0)
    moved = read_windows(pixels - background, whole_frame(), windows, size, coverage(windows, size))
    return centres, moved + background
