"""Presets, from a hub or a folder, as plain Keras models."""

import json
import logging
import random
from pathlib import Path

import keras
from safetensors import SafetensorError
from safetensors.numpy import load_file

from app.models.backbones import transformers
from app.models.backbones.scaling import Scaling, read_json, stated_scaling
from app.models.loading import load_keras
from app.recipes.hub import (
    CONFIG,
    CONVERTED,
    converted_scaling,
    fetch,
    is_on_hugging_face,
    pinned_folder,
)
from pipelines.atomic import atomic_file, write_text
from pipelines.cache import locked
from pipelines.errors import UserError
from pipelines.wording import first_line

_log = logging.getLogger(__name__)


def load_preset(preset: str, size: tuple[int, int]) -> tuple[keras.Model, Scaling | None]:
    """The preset's backbone for images of `size`, and its pixel scaling if it states one."""
    fetch(preset)
    is_local = Path(preset).is_dir()
    folder = Path(preset) if is_local else pinned_folder(preset)
    config = read_json(folder / CONFIG)
    if transformers.can_build(config):
        try:
            model = transformers.build(config, load_file(folder / "model.safetensors"), size)
        except (OSError, KeyError, ValueError, SafetensorError) as error:
            raise UserError(
                f"Cannot read the weights of {preset} from {folder / 'model.safetensors'}: "
                f"{first_line(error)} Delete {folder} and fetch the backbone again."
            ) from error
        return model, stated_scaling(folder)
    if is_local:
        return _convert(preset, preset)
    with locked(folder):
        if not converted_scaling(folder):
            _log.info("Converting the backbone %s", preset)
            # Layers draw their seeds from `random`; a run must not depend on what was cached.
            seeds = random.getstate()
            model, scaling = _convert(preset, str(folder) if is_on_hugging_face(preset) else preset)
            write_text(folder / "scaling.json", json.dumps(scaling))
            with atomic_file(folder / CONVERTED) as scratch:
                model.save(scratch)
            random.setstate(seeds)
    model = load_keras(folder / CONVERTED, advice=f"Delete {folder} to fetch it again.")
    return model, json.loads((folder / "scaling.json").read_text(encoding="utf-8"))


def as_plain_model(model: keras.Model) -> keras.Model:
    """Shed KerasHub's class where its layers are all Keras's, so that loading needs only Keras."""
    if not type(model).__module__.startswith("keras_hub."):
        return model
    if all(type(layer).__module__.startswith("keras.") for layer in model.layers):
        return keras.Model(model.inputs, model.outputs)
    # Some of KerasHub's own layers, such as ViT's, can only be loaded through their model's class.
    return keras.Model(model.inputs, model(model.input))


def _convert(preset: str, source: str) -> tuple[keras.Model, Scaling | None]:
    import keras_hub
    from keras_hub.src.utils.preset_utils import check_file_exists, get_file

    try:
        backbone = keras_hub.models.Backbone.from_preset(source, dtype="float32")
        for name in ("image_converter.json", "preprocessor_config.json"):
            check_file_exists(source, name)  # which downloads it
        folder = Path(get_file(source, CONFIG)).parent
    except Exception as error:  # each hub's client has exception types of its own
        raise UserError(
            f"Cannot load the backbone {preset}: {first_line(error)} Check its name and the "
            "network, or train from scratch with --backbone none."
        ) from error
    return as_plain_model(backbone), stated_scaling(folder)
