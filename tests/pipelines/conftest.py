"""Small data sets that the tests of the pipelines make for themselves."""

import itertools

import numpy as np
import pi_heif
import pillow_heif
import pytest
from PIL import Image

# pillow-heif writes the tests' HEIC files, and pi-heif, which cannot write, takes back the reading.
pillow_heif.register_heif_opener()
pi_heif.register_heif_opener()


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty cache, for tests that look into it or damage it."""
    monkeypatch.setenv("SCALEPROOF_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def save_photo():
    """Save a new noise image, unlike any before it, and return its pixels."""
    seeds = itertools.count()

    def save(path, size=(12, 16)):
        pixels = np.random.default_rng(next(seeds)).integers(0, 256, (*size, 3), dtype=np.uint8)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, "PNG")
        return pixels

    return save


@pytest.fixture
def photo_folder(tmp_path, save_photo):
    """Fill `photos/` from a mapping of subfolders to numbers of images."""

    def fill(counts, size=(12, 16)):
        for folder, count in counts.items():
            (tmp_path / "photos" / folder).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                save_photo(tmp_path / "photos" / folder / f"{number}.png", size)
        return tmp_path / "photos"

    return fill
