"""Feature extractors from presets and from users' own `.keras` files."""

from dataclasses import dataclass
from pathlib import Path

import keras

from app.layers import RandomPlacement, Scout, ZoomColumns
from app.layers.backbones.transformer import PatchTokens
from app.layers.earlier_formats import has_parts, with_parts
from app.layers.looks.attention_pooling import AttentionPooling, Tokens
from app.models.backbones.heads import without_head
from app.models.backbones.hub import fetched_scaling, load_preset
from app.models.backbones.kerashub import as_plain_model
from app.models.backbones.pins import check_unchanged, source_of
from app.models.backbones.scaling import takes_raw_pixels
from app.models.loading import load_keras
from app.recipes.networks import Pretrained
from scaleproof.errors import UserError

# Presets learned from photos and reduce them 32 times, which leaves nothing of a thumbnail.
_SMALLEST_SIDE_FOR_PRESETS = 64
_ADVICE = "Save a model made of Keras's own layers, and give its scaling with --pixel-range."


@dataclass(frozen=True)
class Backbone:
    """A plain functional model from images to features, and the images that it expects."""

    model: keras.Model
    scale: list[float]
    """The model takes `pixel * scale + offset`, with one of each a channel."""
    offset: list[float]
    smallest_side: int
    grid: tuple[int, int] | None
    """A transformer's rows and columns of patches, which are its last tokens. None if unknown."""
    takes_raw_pixels: bool = False
    """A file shows that it takes pixels from 0 to 255."""


def load_backbone(network: Pretrained, size: tuple[int, int]) -> Backbone:
    """A preset's transformer is built for images of `size`, rounded up to whole patches."""
    source = source_of(network)
    if network.is_file:
        if not Path(network.backbone).is_file():
            raise UserError(f"The backbone {network.backbone} is missing. Put the file back.")
        model, stated = as_plain_model(load_keras(Path(network.backbone), _ADVICE)), None
    else:
        model, stated = load_preset(source, size)
    check_unchanged(network, source)
    grid, whole = _grid(model), model
    model = with_parts(model).reader if has_parts(model) else model
    if has_parts(whole) and not model.weights:
        raise UserError(
            f"{network.backbone} only finds objects of one class, and has no backbone to build on. "
            "Leave out --backbone."
        )
    _check_takes_images(model, network.backbone)
    is_raw = network.is_file and takes_raw_pixels(whole)
    model = _without_looks(model)

    has_head = network.is_file and not has_parts(whole)
    features = without_head(model) if has_head else model.outputs[0]
    if features.ndim not in (2, 3, 4):
        raise UserError(
            f"The backbone {network.backbone} returns shape {features.shape}. It must return a "
            "vector, a row of tokens or a feature map for each image."
        )
    channels = model.inputs[0].shape[-1]
    scale, offset = network.scale_and_offset(channels)
    if not (network.is_given or network.is_file):
        if not (stated := stated or fetched_scaling(source)):
            raise UserError(
                f"The backbone {network.backbone} does not say how its pixels are scaled, as a "
                "preprocessor_config.json would. Give what its publisher used, as in --pixel-range "
                "0 1 --pixel-mean 0.485 0.456 0.406 --pixel-std 0.229 0.224 0.225."
            )
        scale, offset = stated
    extractor = keras.Model(model.inputs[0], features, name="backbone")
    smallest_side = 1 if network.is_file else _SMALLEST_SIDE_FOR_PRESETS
    return Backbone(extractor, scale, offset, smallest_side, grid, is_raw)


def _grid(model: keras.Model) -> tuple[int, int] | None:
    for layer in model._flatten_layers():
        if isinstance(layer, AttentionPooling):
            return layer.grid
    patches = next((layer for layer in model.layers if isinstance(layer, PatchTokens)), None)
    return patches.grid if patches and model.outputs[0].ndim == 3 else None


def _without_looks(model: keras.Model) -> keras.Model:
    """The network alone, since a scout, attention and mirroring suit only their own data."""
    in_front = keras.layers.InputLayer | RandomPlacement | Scout
    first = next((layer for layer in model.layers if not isinstance(layer, in_front)), None)
    if isinstance(first, ZoomColumns) and getattr(first.classifier, "inputs", None):
        return first.classifier
    if tokens := next((layer for layer in model.layers if isinstance(layer, Tokens)), None):
        return keras.Model(model.inputs[0], tokens.output)
    return model


def _check_takes_images(model: keras.Model, name: str) -> None:
    inputs, outputs = getattr(model, "inputs", None), getattr(model, "outputs", None)
    if not inputs or not outputs:
        raise UserError(
            f"The backbone {name} has no graph of layers to build on. Save a functional or "
            "Sequential model that starts with keras.Input."
        )
    if len(inputs) != 1 or len(outputs) != 1:
        raise UserError(
            f"The backbone {name} must have one input and one output, not {len(inputs)} and "
            f"{len(outputs)}. Use a model from images to features or classes."
        )
    if inputs[0].ndim != 4 or inputs[0].shape[-1] not in (1, 3):
        raise UserError(
            f"The backbone {name} takes shape {inputs[0].shape}. It must take images as "
            "(batch, height, width, 1 or 3 channels)."
        )
