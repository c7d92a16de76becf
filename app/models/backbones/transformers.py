"""ViT, DeiT and DINOv2 from Hugging Face's checkpoints, at any input size."""

import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from app.layers.backbones.transformer import PatchTokens, TokenNormalization, TransformerBlock
from scaleproof.images.resampling import cubic_weights, interpolation_matrix

Weights = dict[str, np.ndarray]

_TYPES = ("vit", "deit", "dinov2", "dinov2_with_registers")
_PATCHES = "embeddings.patch_embeddings.projection"
_VIT_NAMES = ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense")
_DINOV2_NAMES = ("norm1", "norm2", "mlp.fc1", "mlp.fc2")


def can_build(config: dict[str, Any]) -> bool:
    is_plain = config.get("hidden_act", "gelu") == "gelu" and not config.get("use_swiglu_ffn")
    return config.get("model_type") in _TYPES and is_plain


def build(config: dict[str, Any], weights: Weights, size: tuple[int, int]) -> keras.Model:
    """From images of `size`, rounded up to whole patches, to the publisher's last hidden state."""
    # A classifier's checkpoint has the encoder under its type's name.
    weights = {name.removeprefix(f"{config['model_type']}."): w for name, w in weights.items()}
    width, channels, down, across = weights[f"{_PATCHES}.weight"].shape
    grid = (math.ceil(size[0] / down), math.ceil(size[1] / across))
    is_dinov2 = config["model_type"].startswith("dinov2")
    epsilon = config.get("layer_norm_eps", 1e-6 if is_dinov2 else 1e-12)

    positions = _positions(config, weights, grid)
    kernel = weights[f"{_PATCHES}.weight"].transpose(2, 3, 1, 0).reshape(-1, width)
    values = [kernel, positions]
    images = keras.Input((grid[0] * down, grid[1] * across, channels), dtype="float32")
    leading = len(positions) - math.prod(grid)
    x = PatchTokens((down, across), width, leading, dtype="float32", name="patches")(images)
    names = _DINOV2_NAMES if is_dinov2 else _VIT_NAMES
    for index in range(config.get("num_hidden_layers", 12)):
        prefix = f"encoder.layer.{index}."
        own = {name.removeprefix(prefix): w for name, w in weights.items()}
        values += _block_values(own, *names)
        heads, hidden = config.get("num_attention_heads", 12), len(own[f"{names[2]}.bias"])
        x = TransformerBlock(heads, hidden, epsilon, dtype="float32", name=f"block{index}")(x)
    model = keras.Model(images, TokenNormalization(epsilon, dtype="float32", name="norm")(x))
    model.set_weights([*values, weights["layernorm.weight"], weights["layernorm.bias"]])
    return model


def _block_values(
    own: Weights, first_norm: str, second_norm: str, expand: str, reduce: str
) -> Iterator[np.ndarray]:
    """In the order of a `TransformerBlock`'s weights."""

    def pair(name: str) -> tuple[np.ndarray, np.ndarray]:
        weight = own[f"{name}.weight"]
        return weight.T, own.get(f"{name}.bias", np.zeros(len(weight), "float32"))

    ones = np.ones_like(own[f"{first_norm}.weight"])
    qkv = [pair(f"attention.attention.{name}") for name in ("query", "key", "value")]
    yield from pair(first_norm)
    yield from (np.concatenate(parts, axis=-1) for parts in zip(*qkv, strict=True))
    yield from (*pair("attention.output.dense"), own.get("layer_scale1.lambda1", ones))
    yield from (*pair(second_norm), *pair(expand))
    yield from (*pair(reduce), own.get("layer_scale2.lambda1", ones))


def _positions(config: dict[str, Any], weights: Weights, grid: tuple[int, int]) -> np.ndarray:
    """(tokens, width): all that is added to the patches' products, and the leading tokens."""
    table = weights["embeddings.position_embeddings"][0]
    names = ("embeddings.cls_token", "embeddings.distillation_token")
    placed = np.concatenate([weights[name][0] for name in names if name in weights])
    registers = weights.get("embeddings.register_tokens", table[None, :0])[0]
    antialias = config["model_type"] == "dinov2_with_registers"
    patches = resized_positions(table[len(placed) :], grid, antialias)
    leading = placed + table[: len(placed)]
    return np.concatenate([leading, registers, patches + weights[f"{_PATCHES}.bias"]])


def resized_positions(table: np.ndarray, grid: tuple[int, int], antialias: bool) -> np.ndarray:
    """From the (side * side, width) embeddings of a square to those of `grid`."""
    side = math.isqrt(len(table))
    rows, columns = (_bicubic(side, count, antialias) for count in grid)
    square = table.reshape(side, side, -1)
    resized = np.einsum("ry,cx,yxw->rcw", rows, columns, square, optimize=True)
    return resized.reshape(-1, table.shape[1]).astype("float32")


def _bicubic(size: int, count: int, antialias: bool) -> np.ndarray:
    """The (count, size) matrix of PyTorch's `interpolate`, whose kernel differs by `antialias`."""
    centres = (np.arange(count) + 0.5) * size / count - 0.5
    if antialias:
        return cubic_weights((np.arange(size) - centres[:, None]) / max(size / count, 1), np)
    return interpolation_matrix(size, centres, "bicubic", a=-0.75)
