"""The presets that KerasHub builds. It takes seconds to import, so only they import it."""

import math
from contextlib import suppress
from pathlib import Path

import keras
import numpy as np

from app.models.backbones.scaling import Scaling, stated_scaling
from app.models.backbones.transformers import resized_positions
from scaleproof.errors import UserError
from scaleproof.wording import first_line

_TRANSFORMERS = ("ViTBackbone", "DeiTBackbone", "DINOV2Backbone", "DINOV3Backbone")


def convert(preset: str, source: str) -> tuple[keras.Model, Scaling | None]:
    """`source` is the preset's name, or a folder with its files."""
    import keras_hub

    try:
        backbone = keras_hub.models.Backbone.from_preset(source, dtype="float32")
    except Exception as error:  # each hub's client has exception types of its own
        raise UserError(
            f"Cannot load the backbone {preset}: {first_line(error)} Check its name and the "
            "network, or train from scratch with --backbone none."
        ) from error
    stated = stated_scaling(Path(source)) if Path(source).is_dir() else None
    return as_plain_model(backbone), stated or converters_scaling(source)


def converters_scaling(source: str) -> Scaling | None:
    """Measured on black and white, because some converters do more than their settings say."""
    import keras_hub

    with suppress(FileNotFoundError, ValueError):
        if converter := keras_hub.layers.ImageConverter.from_preset(source, dtype="float32"):
            images = np.stack([np.full((8, 8, 3), value, "float32") for value in (0, 255)])
            seen = keras.ops.convert_to_numpy(converter(images)).astype(float)
            black, white = seen[:, seen.shape[1] // 2, seen.shape[2] // 2]
            return ((white - black) / 255).tolist(), black.tolist()
    return None


def as_plain_model(model: keras.Model) -> keras.Model:
    """Shed KerasHub's class where its layers are all Keras's, so that loading needs only Keras."""
    if not type(model).__module__.startswith("keras_hub."):
        return model
    if all(type(layer).__module__.startswith("keras.") for layer in model.layers):
        return keras.Model(model.inputs, model.outputs)
    # Some of KerasHub's own layers, such as ViT's, can only be loaded through their model's class.
    return keras.Model(model.inputs, model(model.input))


def at_size(model: keras.Model, size: tuple[int, int]) -> keras.Model:
    """A transformer, built anew for `size` in whole patches. Other models come back as they are."""
    old = model.layers[-1]
    if type(old).__name__ not in _TRANSFORMERS or old.image_shape[0] != old.image_shape[1]:
        return model
    config = old.get_config()
    if type(old).__name__.startswith("DINO"):  # KerasHub builds these only for squares.
        size = (max(size), max(size))
    down, across = np.broadcast_to(config["patch_size"], 2).tolist()
    grid = (math.ceil(size[0] / down), math.ceil(size[1] / across))
    shape = (grid[0] * down, grid[1] * across, old.image_shape[2])
    if shape == tuple(old.image_shape):
        return model
    sizes = {name: shape for name in ("image_shape", "position_embedding_shape") if name in config}
    new = type(old).from_config(config | sizes)
    antialias = config.get("antialias_in_interpolation", False)
    for weight, value in zip(new.weights, old.get_weights(), strict=True):
        if value.shape != weight.shape:  # position embeddings, the leading tokens' first
            table, leading = value.reshape(-1, value.shape[-1]), weight.shape[-2] - math.prod(grid)
            patches = resized_positions(table[leading:], grid, antialias)
            value = np.concatenate([table[:leading], patches]).reshape(weight.shape)
        weight.assign(value)
    return as_plain_model(new)
