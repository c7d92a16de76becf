"""Scenes whose class shows only in the original pixels, and a backbone that can see it."""

import keras
import numpy as np

SIDE = 40


def scene(seed, height=200, width=200):
    """A red square with stripes that run by its class, and vanish when the photo is fitted."""
    random = np.random.default_rng(seed)
    pixels = random.integers(90, 110, (height, width, 3), np.uint8)
    top, left = random.integers(10, (height - SIDE - 10, width - SIDE - 10))
    stripes = np.tile(np.uint8(np.arange(SIDE) // 4 % 2 * 200), (SIDE, 1))
    pixels[top : top + SIDE, left : left + SIDE, 0] = 255
    pixels[top : top + SIDE, left : left + SIDE, 1] = stripes.T if seed % 2 else stripes
    return pixels, np.array([left, top, left + SIDE, top + SIDE])


def edge_detector():
    """It sees red, grey, and green edges either way."""
    kernel = np.zeros((2, 2, 3, 4), "float32")
    kernel[..., 0, :2], kernel[..., 1, 2], kernel[..., 1, 3] = (1, -1), (2, -2), [[2], [-2]]
    edges = keras.layers.Conv2D(4, 2, padding="same", activation="relu")
    layers = [keras.layers.Rescaling(1 / 255), edges, keras.layers.AveragePooling2D(4)]
    backbone = keras.Sequential([keras.Input((None, None, 3)), *layers])
    edges.set_weights([kernel, np.float32([-2, 2.6, -1, -1])])
    return backbone
