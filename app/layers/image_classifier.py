"""The one model class: a locator, a reader and a head."""

from collections.abc import Sequence
from typing import Any, Literal

import keras
from keras import ops

from app.layers.composite import Composite
from app.layers.convolution import Tensor
from app.layers.embedding import PrototypeBank, embed, mean_embedding, unit_length
from app.layers.head import Head
from app.layers.looks.closer_look import CloserLook
from app.layers.looks.first_look import FirstLook
from app.layers.looks.locator import Locator, Look
from app.layers.looks.windows import whole_frame, within
from scaleproof.detection import Detection

Outputs = dict[str, Tensor]

_FADE = 0.2
"""The windows' weight fades out over this share of each limit, so that no output jumps."""


@keras.saving.register_keras_serializable(package="scaleproof")
class ImageClassifier(Composite, keras.Model):
    """From pixels (batch, height, width, channels), 0 to 255, to float32 probabilities.

        photo -> locator -> K boxes -> windows of the original pixels -> reader -> head

    Without a locator it is `head(reader(images))`:

    >>> reader = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Flatten()])
    >>> model = ImageClassifier(reader, Head(keras.layers.Dense(10)))
    >>> tuple(model(keras.ops.ones((2, 8, 8, 3))).shape)
    (2, 10)

    Args:
        reader: One network for every look, from pixels at its input size to features.
        head: From one look's features to logits.
        first_look: Fits images of any size to the reader. Without it, they must fit already.
        locator: Finds the boxes.
        closer_look: Cuts their windows.
        closer_share: The windows' part in the mean over the looks. With 1, the first look is not
            read. With less, training reads only the first look.
        average: What that mean is taken of.
        scale_line: The unit and the power in `scale = (the box's longer side / unit) ** power`.
            With None, `answers` gives neither `scale` nor `box`.
        embedding_width: If given, `answers` has an `embedding`, of the reader's last channels.
        bank: Scores that embedding, for `is_known`.
        pixel_reader: From the first look's pixels to logits, which are added to every look's.
        skipping: The most doubt (1 less the highest probability) and the least side of the box,
            as a share of the first look, at which that look answers alone.
    """

    def __init__(
        self,
        reader: keras.Model,
        head: Head,
        first_look: FirstLook | None = None,
        locator: Locator | None = None,
        closer_look: CloserLook | None = None,
        closer_share: float = 0.0,
        average: Literal["logits", "probabilities"] = "logits",
        scale_line: Sequence[float] | None = (1.0, 1.0),
        embedding_width: int | None = None,
        bank: PrototypeBank | None = None,
        pixel_reader: keras.Model | None = None,
        skipping: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.first_look, self.locator, self.closer_look = first_look, locator, closer_look
        self.reader, self.head, self.pixel_reader = reader, head, pixel_reader
        self.closer_share, self.average = closer_share, average
        self.scale_line = tuple(scale_line) if scale_line else None
        self.embedding_width, self.bank = embedding_width, bank
        self.skipping = tuple(skipping) if skipping else None
        if bank and not bank.built:
            bank.build((None, embedding_width))
        if not head.built:
            head.build(reader.output_shape)
        self.built = True

    @property
    def classes(self) -> int:
        return self.head.classifier.units

    @property
    def look_shape(self) -> tuple[int, int, int]:
        """The height, width and channels of what the reader gets."""
        return self.reader.input_shape[1:]

    @property
    def reads_originals(self) -> bool:
        """It takes images of any size, which should not be shrunk first."""
        return self.first_look is not None

    @property
    def scans(self) -> bool:
        """It searches a whole photo at its own resolution, so every pixel counts."""
        return False

    @property
    def detection(self) -> Detection | None:
        """Set if it finds every object in a photo. Then `answers` also gives the candidates."""
        return None

    @property
    def looks_twice(self) -> bool:
        return 0 < self.closer_share < 1

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        *size, channels = self.look_shape
        return (None, *((None, None) if self.reads_originals else size), channels)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        return ops.softmax(self.look(images, training)["logits"])

    def answers(self, images: Tensor) -> Outputs:
        """The outputs of an export: `probabilities`, and those that its other parts give."""
        seen = self.look(images)
        outputs = {"probabilities": ops.softmax(seen["logits"])}
        if self.embedding_width:
            outputs["embedding"] = seen["embedding"]
        if self.bank:
            outputs["is_known"] = self.bank(seen["embedding"]) >= self.bank.threshold
        if not (self.locator and self.scale_line):
            return outputs
        outputs["scale"] = seen["scale"]
        if self.reads_originals:  # otherwise the caller has fitted the image
            outputs["box"] = ops.clip(within(seen["frames"], seen["boxes"][:, 0]), 0.0, 1.0)
        return outputs

    def look(self, images: Tensor, training: bool = False, boxes: Tensor | None = None) -> Outputs:
        """Every step's result, by name. A traced graph computes only those that are used.

        These are `first_look`, `frames`, `logits` and `embedding`. A locator adds what it returns,
        `scale` and, without `skipping`, the `windows` and `look_logits` (batch, looks, classes),
        which begin with any first look's. Given `boxes` replace the locator's.
        """
        if self.first_look:
            looks, frames = self.first_look(images)
            return self.look_from(looks, frames, images, training, boxes)
        return self.look_from(ops.cast(images, "float32"), whole_frame(), images, training, boxes)

    def look_from(
        self,
        looks: Tensor,
        frames: Tensor,
        originals: Tensor,
        training: bool = False,
        boxes: Tensor | None = None,
    ) -> Outputs:
        """`look`, after the first look has been fitted."""
        seen = {"first_look": looks, "frames": frames}
        if self.closer_share < 1:
            features = self.reader(looks, training=training)
            seen |= self.from_features(features, training) | {"embedding": self.embed(features)}
        elif self.locator:
            seen |= self.locator.locate(Look(pixels=looks), training)
        if self.pixel_reader:
            seen["pixel_logits"] = ops.cast(self.pixel_reader(looks), "float32")
            seen["pixel_logits"] /= self.head.temperature
            seen["logits"] += seen["pixel_logits"]
        if not self.closer_look or (training and self.looks_twice):
            return seen
        if boxes is not None:
            seen["boxes"] = boxes
        best, (unit, power) = seen["boxes"][:, 0], self.scale_line or (1.0, 1.0)
        side = ops.max(best[:, 2:] - best[:, :2], axis=1)
        seen["scale"] = ops.power(side / unit, power)
        if not self.skipping:
            return seen | self._with_windows(seen, originals, training)

        doubt = 1 - ops.max(ops.softmax(seen["logits"]), axis=1)
        excess = ops.maximum(doubt / self.skipping[0] - 1, 1 - side / self.skipping[1])
        need = ops.clip(excess / _FADE, 0, 1)[:, None]
        first = {name: seen[name] for name in ("logits", "embedding")}

        def both() -> Outputs:
            closer = self._with_windows(seen, originals, False, need[:, 0] > 0)
            mixed = {name: own + need * (closer[name] - own) for name, own in first.items()}
            return mixed | {"embedding": unit_length(mixed["embedding"])}

        return seen | ops.cond(ops.max(need) > 0, both, lambda: first)

    def _with_windows(
        self, seen: Outputs, originals: Tensor, training: bool, is_needed: Tensor | None = None
    ) -> Outputs:
        """The results of all looks. Those of an image that `is_needed` lacks mean nothing."""
        assert self.closer_look
        cut = (seen["first_look"], seen["frames"], originals, seen["boxes"])
        windows = self.closer_look(*cut, training=training)
        count = seen["boxes"].shape[1] * self.closer_look.windows_per_box(training)
        # A graph of fixed shapes must read every window.
        picks = is_needed is not None and windows.shape[0] is None
        if picks:
            by_image = ops.reshape(windows, (-1, count, *self.look_shape))
            chosen = ops.take(by_image, ops.nonzero(is_needed)[0], axis=0)
            windows = ops.reshape(chosen, (-1, *self.look_shape))
        features = self.reader(windows, training=training)
        each = self.head(features, training=training)["logits"]
        each = ops.reshape(each, (-1, count, each.shape[-1]))
        embedding = mean_embedding(self.embed(features), count)
        if picks:
            places = ops.maximum(ops.cumsum(ops.cast(is_needed, "int32")) - 1, 0)
            each, embedding = (ops.take(values, places, axis=0) for values in (each, embedding))
        if self.pixel_reader:
            each += seen["pixel_logits"][:, None]
        shares = [self.closer_share / count] * count
        if self.looks_twice:
            each = ops.concatenate([seen["logits"][:, None], each], axis=1)
            shares.insert(0, 1 - self.closer_share)
        return {
            "windows": windows,
            "look_logits": each,
            "logits": self._mean(each, shares),
            "embedding": unit_length(embedding + seen.get("embedding", 0.0)),
        }

    def from_features(self, features: Tensor, training: bool = False) -> Outputs:
        """The head's and the locator's results, from the reader's output for the first look."""
        read = self.head(features, training=training)
        look = Look(features=features, attention=read.get("attention"))
        return read | (self.locator.locate(look, training) if self.locator else {})

    def embed(self, features: Tensor) -> Tensor:
        """One look's unit vectors, from the reader's output."""
        return embed(features, self.head.pooling, self.embedding_width)

    def _mean(self, logits: Tensor, shares: Sequence[float]) -> Tensor:
        weights = ops.array(shares, "float32")[:, None]
        if self.average == "logits":
            return ops.sum(logits * weights, axis=1)
        return ops.logsumexp(ops.log_softmax(logits) + ops.log(weights), axis=1)

    def compute_output_shape(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        return shape[0], self.classes
