"""Compare each backbone's features on a photo with its publisher's.

python -m benchmarks.backbones PHOTO [--python PYTHON_WITH_TIMM_AND_TRANSFORMERS]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tyro
from PIL import Image

from app.models.backbones import load_backbone
from app.recipes.networks import Pretrained

CASES = (
    "timm/resnet18.a1_in1k 160",
    "timm/mobilenetv3_large_100.ra_in1k 160",
    "timm/efficientnet_b0.ra_in1k 160",
    "google/vit-base-patch16-224 112",
    "google/vit-base-patch16-224 224",
    "facebook/dinov2-small 112",
    "facebook/dinov2-small 224",
)
TOLERANCE = 1e-3


def main(photo: Path, /, python: str = sys.executable) -> None:
    """Fail if a feature is off by more than a thousandth of the largest."""
    image = Image.open(photo).convert("RGB")
    pixels = {case: np.array(image.resize((int(case.split()[1]),) * 2))[None] for case in CASES}
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("pixels.npz", "features.npz")]
        np.savez(files[0], **pixels)
        subprocess.run([python, "-m", "benchmarks.publishers", *files], check=True)
        expected = dict(np.load(files[1]))
    print("| Backbone | Pixels | Largest error, as a share of the largest feature |\n|---|---|---|")
    errors = []
    for case, images in pixels.items():
        name, side = case.split()
        backbone = load_backbone(Pretrained(backbone=f"hf://{name}"), images.shape[1:3])
        ours = np.asarray(backbone.model(images * np.array(backbone.scale) + backbone.offset))
        errors.append(np.abs(ours - expected[case]).max() / np.abs(expected[case]).max())
        print(f"| {name} | {side} | {errors[-1]:.0e} |")
    sys.exit(not all(error < TOLERANCE for error in errors))


if __name__ == "__main__":
    tyro.cli(main)
