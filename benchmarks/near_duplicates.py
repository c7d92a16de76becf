"""Both errors of the search for near duplicates: copies that it misses, and strangers that it joins.

python -m benchmarks.near_duplicates --photos flowers/ --distinct mnist.npz kth-tips/
"""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageEnhance

Change = Callable[[Image.Image, np.random.Generator], Image.Image]


def recompressed(image: Image.Image, quality: int) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def cut(image: Image.Image, random: np.random.Generator, share: float) -> Image.Image:
    """Lose `share` of the width and of the height, from sides drawn at random."""
    left, top = random.uniform(0, share, 2) * image.size
    box = (left, top, left + (1 - share) * image.width, top + (1 - share) * image.height)
    return image.resize(image.size, Image.Resampling.BICUBIC, box)


CHANGES: dict[str, Change] = {
    "JPEG quality 30": lambda image, _: recompressed(image, 30),
    "Half size, quality 75": lambda image, _: recompressed(image.reduce(2), 75),
    "30% brighter": lambda image, _: ImageEnhance.Brightness(image).enhance(1.3),
    "3% cut off": lambda image, random: cut(image, random, 0.03),
    "8% cut off": lambda image, random: cut(image, random, 0.08),
    "Turned by 3 degrees": lambda image, _: image.rotate(3, Image.Resampling.BILINEAR),
}


def track(image: Image.Image, random: np.random.Generator) -> Iterator[Image.Image]:
    """Thirty noisy frames that grow from 30 to 90 pixels, each cut a little differently."""
    for side in np.geomspace(30, 90, 30).astype(int):
        frame = cut(image, random, random.uniform(0.05, 0.15)).resize((side, side))
        pixels = np.asarray(frame) * random.uniform(0.8, 1.1)
        yield Image.fromarray(np.uint8(random.normal(pixels, 4).clip(0, 255)))


def arrow(random: np.random.Generator, turn: int) -> Image.Image:
    image = Image.new("L", (120, 120), int(random.integers(70)))
    y, thickness = 60 + random.integers(-10, 11), random.integers(5, 12)
    shaft = [(65, y + thickness), (20, y + thickness), (20, y - thickness), (65, y - thickness)]
    outline = [*shaft, (65, y - 28), (102, y), (65, y + 28)]
    ImageDraw.Draw(image).polygon(outline, int(random.integers(150, 256)))
    return image.rotate(turn + random.uniform(-10, 10)).resize((24, 24))
