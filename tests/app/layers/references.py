"""The layers' definitions in plain NumPy loops. They share no code with the layers."""

import math

import numpy as np


def correlate(images, kernel, strides, margins):
    """Margins are ((top, bottom), (left, right))."""
    padded = np.pad(images.astype(float), [(0, 0), *margins, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[:2], axis=(1, 2))
    return np.einsum("nyxcij,ijco->nyxo", windows[:, :: strides[0], :: strides[1]], kernel)


def correlate_backward(images, kernel, strides, margins, upstream):
    """The gradients for the images and for the kernel."""
    padded = np.pad(images.astype(float), [(0, 0), *margins, (0, 0)])
    to_padded, to_kernel = np.zeros_like(padded), np.zeros(kernel.shape)
    for y, x in np.ndindex(upstream.shape[1:3]):
        top, left = y * strides[0], x * strides[1]
        window = np.s_[:, top : top + kernel.shape[0], left : left + kernel.shape[1]]
        to_kernel += np.einsum("nijc,no->ijco", padded[window], upstream[:, y, x])
        to_padded[window] += np.einsum("ijco,no->nijc", kernel, upstream[:, y, x])
    (top, _), (left, _) = margins
    return to_padded[:, top : top + images.shape[1], left : left + images.shape[2]], to_kernel


def sample(values, position, method):
    """Interpolate along the first axis, repeating the edges."""
    below = math.floor(position)
    t = position - below
    a, b, c, d = (values[min(max(below + step, 0), len(values) - 1)] for step in (-1, 0, 1, 2))
    if method == "nearest":
        return b if t < 0.5 else c
    if method == "bilinear":
        return (1 - t) * b + t * c
    # Catmull-Rom, which is Keys's cubic with a = -0.5
    return b + t * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a))) / 2


def upscaling_matrix(size, factor, method):
    identity = np.eye(math.ceil(size / factor))
    return np.array([sample(identity, (i + 0.5) / factor - 0.5, method) for i in range(size)])


def scaling_matrix(size, new_size):
    """Bicubic, with corners aligned."""
    step = (size - 1) / max(new_size - 1, 1)
    return np.array([sample(np.eye(size), i * step, "bicubic") for i in range(new_size)])


def pool_gradient(upstream, factor, kind):
    count, height, width, filters = upstream.shape
    pooled = np.zeros((count, math.ceil(height / factor), math.ceil(width / factor), filters))
    for n, y, x, f in np.ndindex(pooled.shape):
        window = upstream[n, y * factor : (y + 1) * factor, x * factor : (x + 1) * factor, f]
        pooled[n, y, x, f] = max(window.ravel(), key=abs if kind == "signed_max" else float)
    return pooled


def scale_filters(kernel, size):
    """Equations 6 and 8 on the whole two-dimensional filter. Returns it and the matrix."""
    old = len(kernel)
    if size >= old:
        scaling = np.kron(scaling_matrix(old, size), scaling_matrix(old, size))
        matrix = np.linalg.pinv(scaling.T)
    else:
        matrix = np.kron(scaling_matrix(size, old), scaling_matrix(size, old)).T
    return (matrix @ kernel.reshape(old**2, -1)).reshape(size, size, *kernel.shape[2:]), matrix
