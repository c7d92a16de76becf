"""The backbones' features as their publishers' own code computes them.

It needs torch, timm and transformers, and imports nothing of scaleproof, so it may run in an
environment of its own. `benchmarks.backbones` calls it.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch


def features(source: str, pixels: np.ndarray) -> np.ndarray:
    """Of uint8 (batch, height, width, 3), scaled as the model's files say. Channels come last.

    `source` is a repository on Hugging Face or a folder.
    """
    import timm
    from transformers import AutoModel
    from transformers.utils import cached_file

    config = json.loads(Path(cached_file(source, "config.json")).read_text())
    images = torch.tensor(pixels / 255, dtype=torch.float32)

    def normalised(mean: list[float], std: list[float]) -> torch.Tensor:
        return ((images - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2)

    with torch.no_grad():
        if "model_type" in config:
            stated = json.loads(Path(cached_file(source, "preprocessor_config.json")).read_text())
            inputs = normalised(stated["image_mean"], stated["image_std"])
            asked = {} if "dinov2" in config["model_type"] else {"interpolate_pos_encoding": True}
            return AutoModel.from_pretrained(source)(inputs, **asked).last_hidden_state.numpy()
        weights = cached_file(source, "model.safetensors")
        options = config.get("model_args", {})
        model = timm.create_model(config["architecture"], checkpoint_path=weights, **options)
        inputs = normalised(config["pretrained_cfg"]["mean"], config["pretrained_cfg"]["std"])
        return model.eval().forward_features(inputs).permute(0, 2, 3, 1).numpy()


if __name__ == "__main__":  # from a .npz of pixels named "SOURCE SIDE" to one of features
    with np.load(sys.argv[1]) as cases:
        np.savez(sys.argv[2], **{case: features(case.split()[0], cases[case]) for case in cases})
