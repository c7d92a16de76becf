"""MobileNetV2, MobileNetV3 and EfficientNet from timm's checkpoints.

They share one block, the inverted residual, and the weights' shapes give most of its settings.
"""

import itertools
import re
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from app.layers.backbones.normalized_conv import NormalizedConv


@dataclass(frozen=True)
class _Family:
    strides: tuple[int, ...]
    """Of each stage's first block."""
    activation: str
    relu_stages: int = 0
    """So many of the first stages use ReLU instead."""
    excitation: tuple[str, str] = ("relu", "hard_sigmoid")
    """The two activations of squeeze-and-excitation."""


_FAMILIES = {
    r"mobilenetv2_\d+d?|efficientnet_lite\d": _Family((1, 2, 2, 2, 1, 2, 1), "relu6"),
    r"mobilenetv3_large_\d+d?": _Family((1, 2, 2, 2, 1, 2, 1), "hard_silu", relu_stages=3),
    r"mobilenetv3_small_\d+": _Family((2, 2, 2, 1, 2, 1), "hard_silu", relu_stages=2),
    r"efficientnet_b\d": _Family((1, 2, 2, 2, 1, 2, 1), "silu", excitation=("silu", "sigmoid")),
}


def can_build(config: dict[str, Any]) -> bool:
    return _family(config) is not None


def _family(config: dict[str, Any]) -> _Family | None:
    name = str(config.get("architecture")).removeprefix("tf_")
    return next((each for names, each in _FAMILIES.items() if re.fullmatch(names, name)), None)


def build(config: dict[str, Any], weights: dict[str, np.ndarray], _size: object) -> keras.Model:
    """From images of any size to the map that timm's `forward_features` returns."""
    images = keras.Input((None, None, weights["conv_stem.weight"].shape[1]), dtype="float32")
    return keras.Model(images, stages(config, weights, images)[0][-1][1])


def stages(
    config: dict[str, Any],
    weights: dict[str, np.ndarray],
    images: keras.KerasTensor,
    last_stride: int = 32,
) -> tuple[list[tuple[int, keras.KerasTensor]], dict[str, keras.KerasTensor]]:
    """Each stage's stride and maps, and each excitation gate by the name of the next kernel."""
    family = _family(config)
    assert family
    parts = _Parts(weights, family, from_tensorflow=config["architecture"].startswith("tf_"))
    found = [(2, x := parts.conv(images, "conv_stem", "bn1", family.activation, stride=2))]
    for stage, stride in enumerate(family.strides):
        if found[-1][0] * stride > last_stride:
            return found, parts.gates
        activation = "relu" if stage < family.relu_stages else family.activation
        for index in itertools.count():
            block = f"blocks.{stage}.{index}"
            if index and f"{block}.bn1.weight" not in weights:
                break
            x = parts.block(x, block, activation, 1 if index else stride)
        found.append((found[-1][0] * stride, x))
    if "bn2.weight" in weights:  # MobileNetV3 has its last convolution after the pooling.
        found.append((found[-1][0], parts.conv(x, "conv_head", "bn2", family.activation)))
    return found, parts.gates


@dataclass(frozen=True)
class _Parts:
    """Layers that are named as timm's and hold their weights."""

    weights: dict[str, np.ndarray]
    family: _Family
    from_tensorflow: bool
    gates: dict[str, keras.KerasTensor] = field(default_factory=dict)

    def block(
        self, inputs: keras.KerasTensor, name: str, activation: str, stride: int
    ) -> keras.KerasTensor:
        if f"{name}.conv.weight" in self.weights:
            return self.conv(inputs, f"{name}.conv", f"{name}.bn1", activation)
        norms = (f"{name}.bn{number}" for number in itertools.count(1))
        x, expands = inputs, f"{name}.conv_pwl.weight" in self.weights
        if expands:
            x = self.conv(x, f"{name}.conv_pw", next(norms), activation)
        x = self.conv(x, f"{name}.conv_dw", next(norms), activation, stride)
        last = f"{name}.conv_pwl" if expands else f"{name}.conv_pw"
        if f"{name}.se.conv_reduce.weight" in self.weights:
            gate = self.gates[f"{last}.weight"] = self._gate(x, f"{name}.se")
            x = keras.layers.Multiply(dtype="float32")([x, gate])
        x = self.conv(x, last, next(norms))
        has_shortcut = stride == 1 and x.shape[-1] == inputs.shape[-1]
        return keras.layers.Add(dtype="float32")([x, inputs]) if has_shortcut else x

    def _gate(self, x: keras.KerasTensor, name: str) -> keras.KerasTensor:
        gate = keras.layers.GlobalAveragePooling2D("channels_last", True, dtype="float32")(x)
        for part, activation in zip(("reduce", "expand"), self.family.excitation, strict=True):
            gate = self.conv(gate, f"{name}.conv_{part}", None, activation)
        return gate

    def conv(
        self,
        x: keras.KerasTensor,
        name: str,
        norm: str | None,
        activation: str | None = None,
        stride: int = 1,
    ) -> keras.KerasTensor:
        weight, is_depthwise = self.weights[f"{name}.weight"], name.endswith("_dw")
        layer = NormalizedConv(
            None if is_depthwise else len(weight),
            weight.shape[-1],
            stride,
            activation,
            centred=not self.from_tensorflow,
            dtype="float32",
            name=name.replace(".", "_"),
        )
        x = layer(x)
        layer.kernel.assign(weight.transpose((2, 3, 0, 1) if is_depthwise else (2, 3, 1, 0)))
        if norm is None:
            layer.bias.assign(self.weights[f"{name}.bias"])
            return x
        gamma, beta, mean, variance = (
            self.weights[f"{norm}.{part}"].astype("float32")
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        gain = gamma / np.sqrt(variance + (1e-3 if self.from_tensorflow else 1e-5))
        layer.gain.assign(gain)
        layer.bias.assign(beta - mean * gain)
        return x
