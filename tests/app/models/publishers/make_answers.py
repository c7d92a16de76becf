"""Store the publishers' features, with torch, timm and transformers installed:

python -m tests.app.models.publishers.make_answers
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import timm
import transformers
from safetensors.numpy import load_file

from benchmarks.publishers import features
from tests.app.models.publishers.checkpoints import MEAN, STD, STORED, pixels, write

TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
TINY |= {"image_size": 20, "patch_size": 4}
TRANSFORMERS = {
    "vit": (transformers.ViTForImageClassification, {"intermediate_size": 24}),
    "deit": (transformers.DeiTForImageClassification, {"intermediate_size": 24, "qkv_bias": False}),
    "dinov2": (transformers.Dinov2Model, {}),
    "dinov2_with_registers": (transformers.Dinov2WithRegistersModel, {}),
}
TIMM = (
    "mobilenetv2_035",
    "mobilenetv3_large_075",
    "tf_mobilenetv3_small_075",
    "efficientnet_b0",
    "tf_efficientnet_lite0",
)
REAL = {
    "timm/resnet18.a1_in1k": 32,
    "timm/mobilenetv3_large_100.ra_in1k": 32,
    "timm/efficientnet_b0.ra_in1k": 32,
    "facebook/dinov2-small": 28,
}


def described(name, folder):
    """The configuration, the weights' shapes and the sizes to try."""
    if name in TRANSFORMERS:
        kind, options = TRANSFORMERS[name]
        kind(kind.config_class(**TINY, **options)).save_pretrained(folder)
        config = json.loads((folder / "config.json").read_text())
        return config, load_file(folder / "model.safetensors"), [(20, 20), (12, 28)]
    config = {"architecture": name, "model_args": {"num_classes": 2}}
    config["pretrained_cfg"] = {"mean": MEAN, "std": STD}
    return config, timm.create_model(name, num_classes=2).state_dict(), [(30, 37)]


if __name__ == "__main__":
    stored = {}
    for name in (*TRANSFORMERS, *TIMM):
        with tempfile.TemporaryDirectory() as scratch:
            config, weights, sizes = described(name, Path(scratch))
            shapes = {key: list(value.shape) for key, value in weights.items()}
            write(Path(scratch), config, shapes)
            stored[name] = json.dumps([config, shapes]).encode()
            for height, width in sizes:
                stored[f"{name} {height} {width}"] = features(scratch, pixels(height, width))
    for name, side in REAL.items():
        stored[f"{name} {side} {side}"] = features(name, pixels(side, side))
    np.savez_compressed(STORED, **stored)
