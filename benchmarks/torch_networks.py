"""The networks as a careful PyTorch user would write them: channels last, fused AdamW."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import torch_resnet, torch_robust
from benchmarks.cases import CLASSES, PIXEL_MEAN, PIXEL_STD, Case, Contender, Weights


class UpscaleWithSignedMax(torch.autograd.Function):
    """Bilinear upscaling whose backward pass keeps each window's largest magnitude."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, factor: int) -> Tensor:
        ctx.factor = factor
        return functional.interpolate(maps, scale_factor=factor, mode="bilinear")

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        highest = functional.max_pool2d(upstream, ctx.factor)
        deepest = functional.max_pool2d(-upstream, ctx.factor)
        return torch.where(highest >= deepest, highest, -deepest), None


def upscale(maps: Tensor, factor: int) -> Tensor:
    if maps.requires_grad:
        return UpscaleWithSignedMax.apply(maps, factor)
    return functional.interpolate(maps, scale_factor=factor, mode="bilinear")


class Pyramid(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.quarter = nn.Conv2d(3, 6, size - size // 4 + 1)
        self.halved = nn.Conv2d(3, 6, size - size // 2 + 1)
        self.whole = nn.Conv2d(3, 6, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        quarter = upscale(self.quarter(images), 4)
        half = upscale(self.halved(images), 2)
        return torch.cat([quarter, half, self.whole(images)], dim=1)


class FlattenChannelsLast(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


class Columns(nn.Module):
    """SiCNN up to its classifier."""

    def __init__(self, transforms: dict[int, np.ndarray]) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv2d(inputs, 64, 5) for inputs in (3, 64, 64))
        self.transforms = [torch.tensor(q, dtype=torch.float32) for q in transforms.values()]
        # A band product, as in the product: `nn.LocalResponseNorm` is much slower.
        self.band = 0.001 * torch.ones(64, 64).triu(-4).tril(4)
        self.folded: list[list[Tensor]] | None = None

    def kernels(self) -> list[list[Tensor]]:
        scaled = [[q @ conv.weight @ q.T for conv in self.convolutions] for q in self.transforms]
        columns = scaled + [[kernel.flip(3) for kernel in column] for column in scaled]
        return [[k.contiguous(memory_format=torch.channels_last) for k in c] for c in columns]

    def forward(self, images: Tensor) -> Tensor:
        outputs = []
        for kernels in self.folded or self.kernels():
            maps = images
            for depth, (kernel, conv) in enumerate(zip(kernels, self.convolutions, strict=True)):
                maps = functional.conv2d(maps, kernel, conv.bias, padding=kernel.shape[-1] // 2)
                if depth == 0:
                    maps = functional.max_pool2d(maps, 3, 2, ceil_mode=True).relu()
                else:
                    maps = functional.avg_pool2d(maps.relu(), 3, 2, ceil_mode=True)
                last = maps.permute(0, 2, 3, 1)
                inverse_root = (last.square() @ self.band + 1).rsqrt()
                maps = (last * inverse_root * inverse_root.sqrt()).permute(0, 3, 1, 2)
            outputs.append(maps.permute(0, 2, 3, 1).flatten(1))
        return torch.cat(outputs, dim=1)


def _layers(case: Case, transforms: dict[int, np.ndarray]) -> Iterator[nn.Module]:
    if case.network == "sicnn":
        yield from (Columns(transforms), nn.Linear(6 * 4 * 4 * 64, CLASSES))
        return
    yield Pyramid(case.size)
    if case.network == "pyramid":
        yield from (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(18, CLASSES))
        return
    yield from (nn.Conv2d(18, 6, 5), nn.MaxPool2d(2), nn.ReLU())
    yield from (nn.Conv2d(6, 16, 5, padding=1), nn.MaxPool2d(2), nn.ReLU())
    yield from (nn.Conv2d(16, 120, 5), nn.ReLU(), FlattenChannelsLast())
    yield from (nn.Linear(480, 84), nn.ReLU(), nn.Linear(84, CLASSES))


def _paper_network(
    case: Case, weights: Weights, transforms: dict[int, np.ndarray], *, compiled: bool
) -> tuple[nn.Module, Callable[[Tensor], Tensor]]:
    """The network, and a function from images to logits."""
    network = nn.Sequential(*_layers(case, transforms))
    with torch.no_grad():
        for parameter, weight in zip(network.parameters(), weights.values(), strict=True):
            axes = (3, 2, 0, 1) if weight.ndim == 4 else None
            parameter.copy_(torch.tensor(weight.transpose(axes)))
        network.to(memory_format=torch.channels_last)
        if case.work == "export" and isinstance(network[0], Columns):
            network[0].folded = network[0].kernels()

    def logits(images: Tensor) -> Tensor:
        pixels = (images.permute(0, 3, 1, 2).float() - PIXEL_MEAN) / PIXEL_STD
        if case.precision == "float32":
            return network(pixels)
        with torch.autocast("cpu", torch.bfloat16):
            return network(pixels).float()

    if compiled:
        # Freezing lets an inference graph treat the weights as constants, as an export does.
        options = {"freezing": case.work == "export"}
        logits = torch.compile(logits, dynamic=False, options=options)
    return network, logits


def contender(
    case: Case, weights: Weights, transforms: dict[int, np.ndarray], *, compiled: bool
) -> Contender:
    torch.set_flush_denormal(True)  # as TensorFlow does
    if case.network == "resnet18":
        network, logits = torch_resnet.fine_tuning(weights, case.precision, compiled=compiled)
    elif case.network == "robust":
        network = logits = torch_robust.TwoLooks(weights, case.size, case.photo)
        network.use_onednn()
    else:
        network, logits = _paper_network(case, weights, transforms, compiled=compiled)
    images, labels = (torch.tensor(array) for array in case.batch())

    if case.work == "export":
        network.eval()

        @(torch.no_grad() if compiled else torch.inference_mode())
        def predict() -> np.ndarray:
            return logits(images).softmax(-1).numpy()

        return Contender(predict(), predict)

    optimizer = torch.optim.AdamW(network.parameters(), 1e-4, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        functional.cross_entropy(logits(images), labels).backward()
        optimizer.step()

    return Contender(logits(images).softmax(-1).detach().numpy(), step)
