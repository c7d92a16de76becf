"""A model that was not trained here, made to take uint8 images and return probabilities."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import expit, softmax

from app.inference.foreign_graphs import Graph
from app.inference.settings import ForeignSettings
from scaleproof.errors import UserError
from scaleproof.inference.classifier import Classifier, Forward, Outputs
from scaleproof.shapes import Shape
from scaleproof.wording import first_line, some

_CHANNELS = (1, 3)
_OUTPUT_NAMES = ("probabilities", "logits")
_ROUNDING = 1e-3
_FEWEST_LEVELS = 32
"""Between black and white, for an input of whole numbers. Fewer mean a range meant for floats."""


def foreign_classifier(name: str, path: Path, graph: Graph, flags: ForeignSettings) -> Classifier:
    """What the file says of its pixels, classes and fit holds where the flags say nothing."""
    if graph.own:  # any other flags describe the other models of a comparison
        flags = ForeignSettings(pixel_range=(0, 255), class_order=flags.class_order)
    fit = flags.fit or graph.stated.get("fit", "stretch")
    is_final = flags.is_given or graph.is_ours or "pixel_range" in graph.stated
    pixel_range = flags.pixel_range or graph.stated.get("pixel_range") or graph.implied_range
    flags = replace(flags, pixel_range=pixel_range)
    model = ForeignModel(str(path), graph, flags)
    stated = graph.stated.get("class_order", ())
    known = len(stated) == model.classes
    names = stated if known else tuple(map(str, range(model.classes)))
    return Classifier(
        *(name, graph.own or model.fed_with(flags), names, model.shape, fit, graph.parameters),
        foreign=flags,
        knows_classes=known,
        reads_originals=graph.reads_originals,
        scans=graph.scans,
        detection=graph.detection,
        knows_pixels=flags.is_given,
        fed_with=None if is_final else model.fed_with,
        lost_run="" if graph.is_ours and not graph.has_record else None,
    )


class ForeignModel:
    """Reads the input's size and layout, and the outputs' number and kind, from the model."""

    def __init__(self, name: str, graph: Graph, settings: ForeignSettings) -> None:
        self.name, self._graph, self._settings = name, graph, settings
        self.shape, self._arrange = self._read_input()
        probes = _probes(self.shape)
        self._output = self._pick_output(probes)
        probed = self._scores(probes)
        if not np.allclose(probed, self._scores(probes), _ROUNDING, _ROUNDING, equal_nan=True):
            raise UserError(
                f"{name} answers differently each time, as with dropout or augmentation left on. "
                "Export it again in inference mode: without training=True, or after model.eval()."
            )
        self.classes = probed.shape[1] if graph.detection else max(probed.shape[1], 2)
        # Inputs far out of range drive logits out of 0 to 1; a softmax or a sigmoid stays inside.
        guess = "probabilities" if _within_0_and_1(probed) else "logits"
        self.outputs = guess if settings.outputs == "auto" else settings.outputs

    def fed_with(self, flags: ForeignSettings) -> Forward:
        """The function from uint8 images, with their pixels scaled as the flags say."""
        dtype = self._graph.input.dtype
        ends = flags.pixels(np.repeat([[0.0], [255.0]], self.shape[-1], axis=1))
        if dtype.is_integer:
            is_clipped = ends.min().round() < dtype.min or ends.max().round() > dtype.max
            if is_clipped or np.ptp(ends, axis=0).min() < _FEWEST_LEVELS:
                raise UserError(
                    f"{self.name} takes {dtype.name}, which cannot hold pixels from "
                    f"{ends.min():g} to {ends.max():g}. Leave out the --pixel flags, or give "
                    "--pixel-range the whole numbers that stand for black and white."
                )
        return partial(self._forward, flags)

    def _forward(self, flags: ForeignSettings, images: np.ndarray) -> Outputs:
        pixels = flags.pixels(images)
        scores = self._scores(pixels.round() if self._graph.input.dtype.is_integer else pixels)
        if np.isnan(scores).any() or np.isposinf(scores).any():
            raise UserError(f"{self.name} returns NaN or infinity. Check --pixel-range.")
        if self.outputs == "logits":
            scores = expit(scores) if scores.shape[1] == 1 else softmax(scores, axis=1)
        elif not _within_0_and_1(scores):
            raise UserError(f"{self.name} returns values outside 0 to 1. Give --outputs logits.")
        if scores.shape[1] == 1:  # one unit gives the probability of the second class
            scores = np.hstack([1 - scores, scores])
        return {"probabilities": scores / scores.sum(axis=1, keepdims=True).clip(min=1e-30)}

    def _read_input(self) -> tuple[Shape, Callable[[np.ndarray], np.ndarray]]:
        """The image shape, and the function from channels last to the model's layout."""
        spec = self._graph.input
        numeric = spec.dtype.is_floating or spec.dtype.is_integer
        match spec.shape.as_list() if numeric and spec.shape.rank else None:
            case [_, height, width, channels] if channels in _CHANNELS:
                arrange: Callable[[np.ndarray], np.ndarray] = np.asarray
            case [_, channels, height, width] if channels in _CHANNELS:
                arrange = lambda images: images.transpose(0, 3, 1, 2)  # noqa: E731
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

    def _pick_output(self, probes: np.ndarray) -> str:
        """By its name, or else the only one with a score a class, or the only softmax."""
        outputs = self._run(probes)
        named = [name for name in _OUTPUT_NAMES if name in outputs][:1] or list(outputs)
        rows = [name for name in named if sum(size != 1 for size in outputs[name].shape[1:]) <= 1]
        if len(named) == 1 and not rows:
            shape = "x".join(map(str, outputs[named[0]].shape[1:]))
            raise UserError(f"{self.name} returns {shape} values an image, not one score a class.")
        chosen = rows if len(rows) == 1 else [name for name in rows if _is_softmax(outputs[name])]
        if len(chosen) != 1:
            raise UserError(
                f"{self.name} has {len(rows)} outputs that could be class scores, among "
                f"{some(outputs) or 'none'}. Save it with one, or name that one `probabilities` or "
                "`logits`."
            )
        return chosen[0]

    def _scores(self, pixels: np.ndarray) -> np.ndarray:
        return self._run(pixels)[self._output].reshape(len(pixels), -1)

    def _run(self, pixels: np.ndarray) -> Outputs:
        """Every output that has a row for each image. A fixed batch size is filled up."""
        size = self._graph.input.shape[0] or len(pixels)
        filled = np.resize(pixels, (-(-len(pixels) // size), size, *pixels.shape[1:]))
        try:
            parts = [self._graph.call(self._arrange(batch)) for batch in filled]
        except Exception as error:  # each runtime has exceptions of its own
            shape = "x".join(map(str, self.shape))
            raise UserError(f"{self.name} fails on {shape} images: {first_line(error)}") from error
        if size == 1:  # a `squeeze` may have taken the batch's axis with the others
            parts = [
                {
                    name: each if each.shape[:1] == (1,) else each[None]
                    for name, each in part.items()
                }
                for part in parts
            ]
        return {
            name: np.concatenate([part[name] for part in parts])[: len(pixels)]
            for name, first in parts[0].items()
            if first.shape[:1] == (size,)
        }


def _probes(shape: Shape) -> np.ndarray:
    noise = np.random.default_rng(0).normal(size=(4, *shape))
    shifted = noise + np.reshape([0, 255, 1e3, -1e3], (4, 1, 1, 1))
    return np.concatenate([noise * 1e3, shifted], dtype=np.float32)


def _is_softmax(scores: np.ndarray) -> bool:
    totals = scores.reshape(len(scores), -1).sum(axis=1)
    return _within_0_and_1(scores) and np.allclose(totals, 1, atol=10 * _ROUNDING)


def _within_0_and_1(scores: np.ndarray) -> bool:
    return not ((scores < -_ROUNDING) | (scores > 1 + _ROUNDING)).any()
