"""A model that was not trained here, made to take uint8 images and return probabilities."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.special import expit, softmax

from app.inference.classifier import Outputs
from app.inference.foreign_graphs import Graph
from app.inference.settings import ForeignSettings
from pipelines.errors import UserError
from pipelines.settings import Shape
from pipelines.wording import first_line

_CHANNELS = (1, 3)
_OUTPUT_NAMES = ("probabilities", "logits")
_ROUNDING = 1e-3


class ForeignModel:
    """Reads the input's size and layout, and the outputs' number and kind, from the model."""

    def __init__(self, name: str, graph: Graph, settings: ForeignSettings) -> None:
        self.name, self._graph, self._settings = name, graph, settings
        self.shape, self._arrange = self._read_input()
        self._scale, self._offset = np.array(settings.scale_and_offset(self.shape[-1]), np.float32)
        if graph.input.dtype.is_integer and ((self._scale != 1) | (self._offset != 0)).any():
            raise UserError(f"{name} takes pixels from 0 to 255. Leave out the --pixel flags.")
        self._forward = tf.function(
            self._scores, input_signature=[tf.TensorSpec((None, *self.shape))], autograph=False
        )
        probed = self._probe()
        self.classes = max(probed.shape[1], 2)
        # Inputs far out of range drive logits out of 0 to 1; a softmax or a sigmoid stays inside.
        guess = "probabilities" if _within_0_and_1(probed) else "logits"
        self.outputs = guess if settings.outputs == "auto" else settings.outputs

    def forward(self, images: np.ndarray) -> Outputs:
        scores = self._run(images * self._scale + self._offset)
        if np.isnan(scores).any() or np.isposinf(scores).any():
            raise UserError(f"{self.name} returns NaN or infinity. Check --pixel-range.")
        if self.outputs == "logits":
            scores = expit(scores) if scores.shape[1] == 1 else softmax(scores, axis=1)
        elif not _within_0_and_1(scores):
            raise UserError(f"{self.name} returns values outside 0 to 1. Give --outputs logits.")
        if scores.shape[1] == 1:  # one unit gives the probability of the second class
            scores = np.hstack([1 - scores, scores])
        return {"probabilities": scores / scores.sum(axis=1, keepdims=True).clip(min=1e-30)}

    def _read_input(self) -> tuple[Shape, Callable[[tf.Tensor], tf.Tensor]]:
        """The image shape, and the function from channels last to the model's layout."""
        spec = self._graph.input
        numeric = spec.dtype.is_floating or spec.dtype.is_integer
        match spec.shape.as_list() if numeric and spec.shape.rank else None:
            case [_, height, width, channels] if channels in _CHANNELS:
                arrange = tf.identity
            case [_, channels, height, width] if channels in _CHANNELS:
                arrange = lambda images: tf.transpose(images, (0, 3, 1, 2))  # noqa: E731
            case [_, height, width]:
                channels, arrange = 1, lambda images: images[..., 0]
            case _:
                raise UserError(
                    f"{self.name} takes {spec.dtype.name} of shape {spec.shape}. It needs to take "
                    "images: (batch, height, width, channels), with 1 or 3 channels."
                )
        height, width = (side or self._settings.image_size for side in (height, width))
        if height is None or width is None:
            raise UserError(
                f"{self.name} takes images of any size. "
                "Give the size that it was trained at with --image-size."
            )
        return (height, width, channels), arrange

    def _scores(self, pixels: tf.Tensor) -> tf.Tensor:
        images = tf.saturate_cast(self._arrange(pixels), self._graph.input.dtype)
        scores = self._pick_output(self._graph.call(images))
        if sum(size != 1 for size in scores.shape[1:]) > 1:
            raise UserError(f"{self.name} returns shape {scores.shape}, not one score a class.")
        return tf.reshape(tf.cast(scores, tf.float32), (tf.shape(pixels)[0], -1))

    def _pick_output(self, outputs: Any) -> tf.Tensor:
        if isinstance(outputs, dict):
            outputs = next((outputs[name] for name in _OUTPUT_NAMES if name in outputs), outputs)
        scores = [tensor for tensor in tf.nest.flatten(outputs) if tensor.dtype.is_floating]
        if len(scores) != 1:
            raise UserError(
                f"{self.name} has {len(scores)} outputs that could be class scores. "
                "Save it with one, or name that one `probabilities` or `logits`."
            )
        return scores[0]

    def _run(self, pixels: np.ndarray) -> np.ndarray:
        size = self._graph.input.shape[0]
        if size is None:
            return self._forward(pixels).numpy()
        filled = np.resize(pixels, (-(-len(pixels) // size), size, *self.shape))
        return np.concatenate([self._forward(batch) for batch in filled])[: len(pixels)]

    def _probe(self) -> np.ndarray:
        noise = np.random.default_rng(0).normal(size=(4, *self.shape))
        inputs = np.concatenate(
            [noise * 1e3, noise + np.reshape([0, 255, 1e3, -1e3], (4, 1, 1, 1))]
        )
        try:
            return self._run(inputs.astype(np.float32))
        except (tf.errors.OpError, ValueError, TypeError, NotImplementedError) as error:
            size = "x".join(map(str, self.shape))
            raise UserError(f"{self.name} fails on {size} images: {first_line(error)}") from error


def _within_0_and_1(scores: np.ndarray) -> bool:
    return not ((scores < -_ROUNDING) | (scores > 1 + _ROUNDING)).any()
