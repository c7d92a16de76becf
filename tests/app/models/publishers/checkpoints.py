"""Tiny checkpoints in the publishers' formats. Their weights follow from their names and shapes."""

import json
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

STORED = Path(__file__).with_name("answers.npz")
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]


def pixels(height, width):
    return np.random.RandomState(0).randint(0, 256, (2, height, width, 3)).astype("uint8")


def weight(name, shape):
    noise = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    if len(shape) > 1:
        # Small embeddings, as DINOv2 has, make the normalisations' epsilon matter.
        return noise / np.sqrt(np.prod(shape[1:])) * (0.02 if "embeddings" in name else 1)
    if name.endswith(("weight", "running_var", "lambda1")):
        return np.exp(noise / 5)
    return noise * (0.002 if "embeddings" in name else 0.2)


def write(folder, config, shapes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if "model_type" in config:
        stated = {"image_mean": MEAN, "image_std": STD}
        (folder / "preprocessor_config.json").write_text(json.dumps(stated))
    weights = {name: np.array(weight(name, shape), "float32") for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def checkpoint(name, folder):
    with np.load(STORED) as stored:
        return write(folder, *json.loads(stored[name].item()))


def answers(name, size):
    """The publisher's features of `pixels(*size)`."""
    with np.load(STORED) as stored:
        return stored[f"{name} {size[0]} {size[1]}"]
