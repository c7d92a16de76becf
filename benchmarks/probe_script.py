"""The short script that the default is timed against: DINOv2's features and logistic regression.

python -m benchmarks.probe_script BACKBONE PHOTOS
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel

SIZE, BATCH = 168, 16
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


@torch.inference_mode()
def features(model: torch.nn.Module, files: list[Path]) -> np.ndarray:
    images = np.stack([Image.open(file).convert("RGB").resize((SIZE, SIZE)) for file in files])
    pixels = torch.tensor((np.float32(images) / 255 - MEAN) / STD).permute(0, 3, 1, 2)
    tokens = model(pixels).last_hidden_state
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1).numpy()


def main(backbone: str, photos: str) -> None:
    model, files = AutoModel.from_pretrained(backbone).eval(), sorted(Path(photos).glob("*/*"))
    batches = (files[start : start + BATCH] for start in range(0, len(files), BATCH))
    x, y = (
        np.concatenate([features(model, each) for each in batches]),
        [f.parent.name for f in files],
    )
    x, x_test, y, y_test = train_test_split(x, y, test_size=0.2, stratify=y, random_state=0)
    print(make_pipeline(StandardScaler(), LogisticRegression()).fit(x, y).score(x_test, y_test))


if __name__ == "__main__":
    main(*sys.argv[1:])
