"""Drawn images with detail at every scale, as photos have."""

import numpy as np
from PIL import Image


def photo(seed, height=96, width=128):
    random = np.random.default_rng(seed)
    layers = (random.integers(0, 256, (side, side, 3), np.uint8) for side in (3, 6, 12, 24))
    smooth = [Image.fromarray(each).resize((width, height)) for each in layers]
    return Image.fromarray(np.mean(smooth, axis=0).astype(np.uint8))


def save_classes(folder, shots, count):
    """Two classes of `count` scenes. `shots(seed)` gives a scene's images, saved as SCENE-N.png."""
    for label, name in enumerate("ab"):
        (folder / name).mkdir(parents=True)
        for scene in range(count):
            for number, image in enumerate(shots(1000 * label + scene)):
                image.save(folder / name / f"{scene}-{number}.png", compress_level=1)
    return folder
