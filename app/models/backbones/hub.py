"""Presets, from a hub or a folder, as plain Keras models."""

import json
import logging
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import keras
from safetensors import SafetensorError
from safetensors.numpy import load_file

from app.models.backbones import kerashub, mobile, transformers
from app.models.backbones.scaling import Scaling, read_json, stated_scaling
from app.models.loading import load_keras
from app.recipes import hub
from pipelines.atomic import atomic_file, write_text
from pipelines.records.cache import locked
from scaleproof.errors import UserError
from scaleproof.wording import first_line

_log = logging.getLogger(__name__)


def load_preset(preset: str, size: tuple[int, int]) -> tuple[keras.Model, Scaling | None]:
    """The preset's backbone for images of `size`, and its pixel scaling if it states one."""
    hub.fetch(preset)
    is_local, folder = Path(preset).is_dir(), hub.folder_of(preset)
    config = read_json(folder / hub.CONFIG)
    for family in (transformers, mobile):
        if family.can_build(config):
            with damage_explained(preset):
                model = family.build(config, load_file(folder / hub.WEIGHTS), size)
            return model, stated_scaling(folder)
    model, scaling = kerashub.convert(preset, preset) if is_local else _converted(preset, folder)
    return kerashub.at_size(model, size), scaling


@contextmanager
def damage_explained(preset: str) -> Iterator[None]:
    """For a block that builds a model from the preset's weights."""
    try:
        yield
    except (OSError, KeyError, ValueError, SafetensorError) as error:
        folder = hub.folder_of(preset)
        advice = "Download it again." if Path(preset).is_dir() else _fetch_again(folder)
        raise UserError(
            f"{folder / hub.WEIGHTS} is missing, damaged or not the model that its "
            f"{hub.CONFIG} describes: {first_line(error)} {advice}"
        ) from error


def fetched_scaling(preset: str) -> Scaling | None:
    """The scaling of a preset that was pinned offline, without the file that states it."""
    if not hub.fetch_scaling(preset):
        return None
    folder = hub.pinned_folder(preset)
    return stated_scaling(folder) or kerashub.converters_scaling(str(folder))


def _converted(preset: str, folder: Path) -> tuple[keras.Model, Scaling | None]:
    """KerasHub converts a download once, and the result is pinned."""
    with locked(folder):
        if not hub.is_converted(folder):
            _log.info("Converting the backbone %s", preset)
            # Layers draw their seeds from `random`; a run must not depend on what was cached.
            seeds = random.getstate()
            source = str(folder) if hub.is_on_hugging_face(preset) else preset
            model, scaling = kerashub.convert(preset, source)
            with atomic_file(folder / hub.CONVERTED) as scratch:
                model.save(scratch)
            write_text(folder / hub.SCALING, json.dumps(scaling or []))
            random.setstate(seeds)
    model = load_keras(folder / hub.CONVERTED, advice=_fetch_again(folder))
    return model, json.loads((folder / hub.SCALING).read_text(encoding="utf-8")) or None


def _fetch_again(folder: Path) -> str:
    return f"Delete {folder} to fetch it again."
