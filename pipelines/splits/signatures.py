"""Perceptual signatures and hashes, which survive resizing, recompression and a change of light.

A grey thumbnail's local contrast is normalised, so that faint detail in a background counts as
much as a bold outline that every image of a class shares. Its signature is the low end of that
map's cosine spectrum, and its hash the signs of the lowest 16 x 16 terms.

Runs store these hashes: they must stay the same in every release.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import islice

import numpy as np
from PIL import Image

from scaleproof.images.flatten import as_image

SIDE, TERMS, HASHED = 32, 20, 16
HASH_BYTES = HASHED**2 // 8
SIGNATURE = np.dtype([("spectrum", "i1", (TERMS, TERMS)), ("flat", "u1")])
"""`flat` is the percentage of the thumbnail that has no detail."""

_PARITIES = (np.ones(HASHED, np.int8), np.resize(np.array([1, -1], np.int8), HASHED))
FLIPS = np.array([np.outer(down, across) for down in _PARITIES for across in _PARITIES])
"""(4, HASHED, HASHED): the factors for the spectrum of an image as it is, flipped horizontally,
vertically and both ways. A flip negates the odd terms along its axis."""

_ZOOMS, _SHIFTS = (-0.06, 0.0, 0.06), (-0.035, 0.0, 0.035)


def _thumbnail(pixels: np.ndarray) -> np.ndarray:
    """uint8 (SIDE, SIDE) from uint8 (height, width, 1 or 3)."""
    step = max(min(pixels.shape[:2]) // (32 * SIDE), 1)  # avoids copying a huge photo
    grey = as_image(pixels[::step, ::step]).convert("L")
    return np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def _signatures(thumbnails: Sequence[np.ndarray]) -> list[bytes]:
    grey = np.array(thumbnails, np.float32).reshape(-1, SIDE, SIDE)
    detail = grey - _both_axes(_blur(2.0), grey)
    contrast = np.sqrt(_both_axes(_blur(2.5), detail**2))
    # Below this floor, detail would be mostly rounding and the noise of compression.
    floor = 0.5 + 0.1 * detail.std((1, 2), keepdims=True)
    spectra = _both_axes(_cosines(TERMS), detail / (contrast + floor))
    found = np.zeros(len(grey), SIGNATURE)
    found["spectrum"] = np.rint(127 * spectra / (np.abs(spectra).max((1, 2), keepdims=True) + 1e-6))
    steps = np.abs(np.diff(grey, axis=1))[:, :, 1:] + np.abs(np.diff(grey, axis=2))[:, 1:]
    found["flat"] = 100 * (steps <= 1).mean((1, 2))
    return [each.tobytes() for each in found]


def signatures_of(images: Iterable[np.ndarray]) -> list[bytes]:
    thumbnails, found = map(_thumbnail, images), []
    while batch := list(islice(thumbnails, 256)):
        found += _signatures(batch)
    return found


def as_array(found: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(found), SIGNATURE)


def hex_hashes(found: np.ndarray) -> list[str]:
    """Each hash and flatness in hexadecimal. A run stores only this part of a signature."""
    return [row.tobytes().hex() for row in np.column_stack([hashes(found), found["flat"]])]


def from_hex_hashes(texts: Sequence[str]) -> np.ndarray:
    rows = np.frombuffer(bytes.fromhex("".join(texts)), np.uint8).reshape(-1, HASH_BYTES + 1)
    found = np.zeros(len(rows), SIGNATURE)
    bits = np.unpackbits(rows[:, :-1], axis=1).reshape(-1, HASHED, HASHED)
    found["spectrum"][:, :HASHED, :HASHED], found["flat"] = np.where(bits, 64, -64), rows[:, -1]
    return found


def hashes(found: np.ndarray, flip: np.ndarray = FLIPS[0]) -> np.ndarray:
    """uint8 (n, HASH_BYTES) from `SIGNATURE`s."""
    terms = found["spectrum"][:, :HASHED, :HASHED] * flip
    return np.packbits(terms.reshape(-1, HASHED**2) > 0, axis=1)


def moved_hashes(found: np.ndarray, step: float = 1.0) -> np.ndarray:
    """(n, 27, HASH_BYTES): the hashes that each image would have if slightly shifted or zoomed."""
    spectra, count, shifts = found["spectrum"].astype(np.float32), len(found), len(_SHIFTS)
    signs = []
    for zoom in _ZOOMS:
        move = np.concatenate([_cosines(HASHED, 1 + step * zoom, step * at) for at in _SHIFTS])
        packed = np.packbits(_both_axes(move @ _cosines(TERMS).T, spectra) > 0)
        signs.append(packed.reshape(count, shifts, HASHED, shifts, -1).transpose(0, 1, 3, 2, 4))
    return np.stack(signs, axis=1).reshape(count, -1, HASH_BYTES)


def _both_axes(matrix: np.ndarray, maps: np.ndarray) -> np.ndarray:
    across = (maps.reshape(-1, maps.shape[-1]) @ matrix.T).reshape(*maps.shape[:2], len(matrix))
    return matrix @ across


@cache
def _blur(deviation: float) -> np.ndarray:
    weights = np.exp(-0.5 * (np.subtract.outer(np.arange(SIDE), np.arange(SIDE)) / deviation) ** 2)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


@cache
def _cosines(terms: int, zoom: float = 1.0, shift: float = 0.0) -> np.ndarray:
    """The cosine transform (terms, SIDE) of a line that has been zoomed and shifted."""
    places = ((np.arange(SIDE) + 0.5) / SIDE - 0.5) * zoom + 0.5 + shift
    waves = np.cos(np.pi * np.outer(np.arange(terms), places)) * (np.abs(places - 0.5) < 0.5)
    waves[0] /= np.sqrt(2)
    return (waves * np.sqrt(2 / SIDE)).astype(np.float32)
