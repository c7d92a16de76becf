"""ResNet-18 for fine-tuning its last stage, with the weights that the product loaded."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from benchmarks.cases import CLASSES, Weights

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _convolution(weights: Weights, name: str, stride: int, *, frozen: bool) -> nn.Module:
    """With its frozen batch normalisation, which is folded if the convolution is frozen too."""
    kernel = torch.tensor(weights[f"{name}_conv/kernel"]).permute(3, 2, 0, 1)
    filters, channels, side, _ = kernel.shape
    convolution = nn.Conv2d(channels, filters, side, stride, side // 2, bias=False).eval()
    convolution.load_state_dict({"weight": kernel})
    norm = nn.BatchNorm2d(filters).eval().requires_grad_(False)
    ours = (norm.weight, norm.bias, norm.running_mean, norm.running_var)
    for value, part in zip(ours, ("gamma", "beta", "moving_mean", "moving_variance"), strict=True):
        value.copy_(torch.tensor(weights[f"{name}_bn/{part}"]))
    if frozen:
        return fuse_conv_bn_eval(convolution, norm).requires_grad_(False)
    return nn.Sequential(convolution, norm)


class Block(nn.Module):
    def __init__(self, weights: Weights, stage: int, index: int) -> None:
        super().__init__()
        name, frozen = f"stack{stage}_block{index}", stage < 3
        stride = 2 if stage and not index else 1
        self.first = _convolution(weights, f"{name}_1", stride, frozen=frozen)
        self.second = _convolution(weights, f"{name}_2", 1, frozen=frozen)
        self.shortcut: nn.Module = nn.Identity()
        if stride == 2:
            self.shortcut = _convolution(weights, f"{name}_0", stride, frozen=frozen)

    def forward(self, maps: Tensor) -> Tensor:
        return self.second(self.first(maps).relu_()).add_(self.shortcut(maps)).relu_()


class FrozenStages(nn.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.mean, self.std = (255 * torch.tensor(each).view(3, 1, 1) for each in (_MEAN, _STD))
        self.stages = nn.Sequential(
            _convolution(weights, "conv1", 2, frozen=True),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, 2, 1),
            *(Block(weights, stage, index) for stage in range(3) for index in range(2)),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.stages((images.permute(0, 3, 1, 2).float() - self.mean) / self.std)


def fine_tuning(
    weights: Weights, precision: str, *, compiled: bool
) -> tuple[nn.Module, Callable[[Tensor], Tensor]]:
    """The part that trains, and a function from images to logits."""
    classifier, norm = nn.Linear(512, CLASSES), nn.BatchNorm1d(512, 1e-3, 0.2, affine=False)
    kernel, bias = (torch.tensor(weights[f"logits/{part}"]) for part in ("kernel", "bias"))
    classifier.load_state_dict({"weight": kernel.T, "bias": bias})
    last = nn.Sequential(Block(weights, 3, 0), Block(weights, 3, 1))
    trained = nn.Sequential(last, nn.AdaptiveAvgPool2d(1), nn.Flatten(), norm, classifier)
    frozen = FrozenStages(weights).eval().to(memory_format=torch.channels_last)
    frozen.to(getattr(torch, precision))
    trained.to(memory_format=torch.channels_last)
    if compiled:  # apart, so that the frozen filters become constants and fuse with ReLU
        frozen.compile(dynamic=False, options={"freezing": True})
        trained.compile(dynamic=False)

    def logits(images: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            with torch.no_grad():
                maps = frozen(images)
            return trained(maps).float()

    return trained, logits
