"""Photos whose class is one small symbol, and backbones small enough to train a scan in seconds."""

import itertools

import numpy as np
from PIL import Image, ImageDraw
from safetensors.numpy import load_file, save_file

from tests.app.models.publishers.checkpoints import MEAN, STD, checkpoint, write

CLASSES = ("disc", "none", "ring")
SIZES = ((480, 96), (112, 496), (512, 128))
"""Widths and heights. The longer sides are just enough for a scan to be considered."""


def photo(seed, symbol, size=SIZES[0], tint=0):
    """A smooth background, and the symbol's box in shares of it. It lies near one end."""
    random = np.random.default_rng(seed)
    coarse = (random.integers(20, 110, (6, 6, 3)) + tint).astype("uint8")
    image, side = Image.fromarray(coarse).resize(size, Image.BICUBIC), 24
    corner = random.integers(20, 52, 2)
    corner = np.array(size) - side - corner if seed % 2 else corner
    box, draw = [*corner, *(corner + side)], ImageDraw.Draw(image)
    if symbol == "disc":
        draw.ellipse(box, (255, 230, 0))
    elif symbol == "ring":
        draw.ellipse(box, "black", (0, 255, 255), 4)
    elif symbol == "square":
        draw.rectangle(box, "white", "red", 5)
    return image, np.array(box) / (*size, *size)


def write_photos(folder, classes=CLASSES, count=16, mode="RGB", first_seed=0, tint=0):
    """With a `tint`, each class's background has its own colour."""
    for label, name in enumerate(classes):
        (folder / name).mkdir(parents=True)
        for number in range(count):
            seed, size = first_seed + 100 * label + number, SIZES[number % len(SIZES)]
            image, _ = photo(seed, name, size, tint * np.eye(3, dtype=int)[label % 3])
            image.convert(mode).save(folder / name / f"{number}.png", compress_level=1)
    return folder


def write_mobilenet(folder):
    """In timm's format, with one narrow block a stage and one squeeze-and-excitation.

    As in the published ones, no map that the scan reads is also the next block's shortcut. There,
    TensorFlow 2.22's fused convolution and addition copies the shortcut, which is not thread-safe.
    """
    widths = (8, 8, 6, 8, 8, 10, 8, 8)  # the stem's, then each stage's
    shapes, norms = {"conv_stem.weight": (8, 3, 3, 3)}, {"bn1": 8}
    for stage, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        block = f"blocks.{stage}.0"
        shapes[f"{block}.conv_dw.weight"] = (inputs, 1, 3, 3)
        shapes[f"{block}.conv_pw.weight"] = (outputs, inputs, 1, 1)
        norms |= {f"{block}.bn1": inputs, f"{block}.bn2": outputs}
    for name, (outputs, inputs) in {"reduce": (2, 6), "expand": (6, 2)}.items():
        shapes[f"blocks.2.0.se.conv_{name}.weight"] = (outputs, inputs, 1, 1)
        shapes[f"blocks.2.0.se.conv_{name}.bias"] = (outputs,)
    parts = ("weight", "bias", "running_mean", "running_var")
    shapes |= {f"{norm}.{part}": (width,) for norm, width in norms.items() for part in parts}
    config = {"architecture": "mobilenetv3_large_075", "pretrained_cfg": {"mean": MEAN, "std": STD}}
    write(folder, config, shapes)
    (folder / "LICENSE").write_text("The scanner's terms.")
    return folder


def write_dinov2(folder):
    weights = load_file(path := checkpoint("dinov2", folder) / "model.safetensors")
    weights["embeddings.patch_embeddings.projection.weight"] *= 200  # or all tokens are alike
    save_file(weights, path)
    (folder / "LICENSE").write_text("The backbone's terms.")
    return folder
