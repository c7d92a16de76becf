"""The default model's two looks in PyTorch, with the weights that the product loaded."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.cases import Weights

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PATCH, _HEADS, _DEPTH, _EARLIER_DEPTH = 14, 6, 12, 9


def _linear(weights: Weights, name: str) -> nn.Linear:
    """With any LayerScale folded in."""
    gain = weights.get(f"{name}/gain", 1)
    kernel, bias = (torch.tensor(weights[f"{name}/{part}"] * gain) for part in ("kernel", "bias"))
    linear = nn.Linear(*kernel.shape)
    linear.load_state_dict({"weight": kernel.T, "bias": bias})
    return linear


def _norm(weights: Weights, name: str) -> nn.LayerNorm:
    gamma, beta = (torch.tensor(weights[f"{name}/{part}"]) for part in ("gamma", "beta"))
    norm = nn.LayerNorm(len(gamma), 1e-6)
    norm.load_state_dict({"weight": gamma, "bias": beta})
    return norm


def _convolution(kernel: Tensor, bias: Tensor, stride: int, padding: int) -> nn.Conv2d:
    side, _, channels, filters = kernel.shape
    convolution = nn.Conv2d(channels, filters, side, stride, padding)
    convolution.load_state_dict({"weight": kernel.permute(3, 2, 0, 1), "bias": bias})
    return convolution.to(memory_format=torch.channels_last)


class OneDnnLinear(nn.Module):
    """On AMD's processors, MKL's products take twice as long, and `torch.compile` keeps them."""

    def __init__(self, linear: nn.Linear, activation: str = "none") -> None:
        super().__init__()
        self.kernel = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach())
        self.bias, self.activation = linear.bias.detach(), activation

    def forward(self, x: Tensor) -> Tensor:
        product = torch.ops.mkldnn._linear_pointwise
        return product(x, self.kernel, self.bias, self.activation, [], "none")


class Block(nn.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        self.norms = nn.ModuleList(
            _norm(weights, f"{name}/{part}_norm") for part in ("attention", "perceptron")
        )
        self.qkv, self.merge, self.expand, self.reduce = (
            _linear(weights, f"{name}/{part}") for part in ("qkv", "merge", "expand", "reduce")
        )
        self.gelu: nn.Module = nn.GELU()

    def use_onednn(self) -> None:
        self.qkv, self.merge, self.reduce = map(OneDnnLinear, (self.qkv, self.merge, self.reduce))
        self.expand, self.gelu = OneDnnLinear(self.expand, "gelu"), nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.norms[0](x)).reshape(*x.shape[:2], 3, _HEADS, -1)
        attended = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4).unbind())
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.reduce(self.gelu(self.expand(self.norms[1](x))))


class Trunk(nn.Module):
    """DINOv2-small, from channels-last pixels to the tokens of two depths."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.mean, self.std = (255 * torch.tensor(each) for each in (_MEAN, _STD))
        kernel = torch.tensor(weights["patches/kernel"]).reshape(_PATCH, _PATCH, 3, -1)
        self.patches = _convolution(kernel, torch.zeros(kernel.shape[3]), _PATCH, 0)
        self.positions = torch.tensor(weights["patches/positions"])
        blocks = [Block(weights, f"block{index}") for index in range(_DEPTH)]
        self.earlier = nn.Sequential(*blocks[:_EARLIER_DEPTH])
        self.later = nn.Sequential(*blocks[_EARLIER_DEPTH:])
        self.norm = _norm(weights, "norm")

    def forward(self, looks: Tensor) -> Tensor:
        patches = self.patches(((looks - self.mean) / self.std).permute(0, 3, 1, 2))
        tokens = functional.pad(patches.permute(0, 2, 3, 1).flatten(1, 2), (0, 0, 1, 0))
        earlier = self.earlier(tokens + self.positions)
        tokens = torch.cat([self.norm(earlier), self.norm(self.later(earlier))], dim=2)
        return tokens * tokens.square().mean((1, 2), keepdim=True).rsqrt()


class Pooling(nn.Module):
    def __init__(self, weights: Weights, grid: int) -> None:
        super().__init__()
        name, self.grid = "pooling", grid
        self.reduce, self.project = (_linear(weights, f"{name}/{n}") for n in ("reduce", "project"))
        kernel, bias = (torch.tensor(weights[f"{name}/conv_0/{n}"]) for n in ("kernel", "bias"))
        self.convolution = _convolution(kernel, bias, 1, 1)
        self.class_map = _linear(weights, f"{name}/class_map")

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        cells = tokens[:, 1:]
        reduced = self.reduce(cells).relu()
        maps = reduced.reshape(-1, self.grid, self.grid, reduced.shape[2]).permute(0, 3, 1, 2)
        context = self.convolution(maps).relu().permute(0, 2, 3, 1).flatten(1, 2)
        scores = self.project(torch.cat([reduced, context], dim=2))[..., 0]
        pooled, classes = (scores.softmax(1)[:, None] @ cells)[:, 0], self.class_map(cells)
        attention = (classes.logsumexp(2) + scores / 2).softmax(1)
        return torch.cat([pooled, tokens[:, 0], classes.logsumexp(1)], dim=1), attention


class Likeness(nn.Module):
    """The centres (batch, 2) and sides (batch, 1) of `boxes_by_cosine_similarity`."""

    def __init__(self, grid: int) -> None:
        super().__init__()
        places = (torch.arange(grid) + 0.5) / grid
        self.centres = torch.cartesian_prod(places, places).flip(1)
        squares = (self.centres[:, None] - self.centres).square().sum(2)
        self.peak, self.neighbourhood = (torch.exp(-squares / (2 * s**2)) for s in (0.1, 0.15))

    def forward(self, cells: Tensor, attention: Tensor) -> tuple[Tensor, Tensor]:
        unusual = (cells - cells.mean(1, keepdim=True)).square().mean(2) + 1e-6
        shares = attention * (unusual / unusual.amax(1, keepdim=True)) ** 4 + 1e-20
        smoothed = shares @ self.peak
        peak = (30 * smoothed / smoothed.amax(1, keepdim=True)).softmax(1)
        near = functional.normalize(shares * (peak @ self.neighbourhood), p=1)
        query = functional.normalize(near[:, None] @ cells, dim=2)
        cosines = (cells @ query.transpose(1, 2))[..., 0] / cells.norm(dim=2)
        area = ((cosines - 0.7) / 0.05).sigmoid().mean(1, keepdim=True)
        side = area.clamp(min=1 / len(self.centres)).sqrt()
        return (near @ self.centres).clamp(side / 2, 1 - side / 2), side


def _bicubic(stored: int, size: int, centre: Tensor, side: Tensor) -> Tensor:
    """(batch, size, stored). `interpolate` takes no window, and `grid_sample` aliases."""
    places = (centre + ((torch.arange(size) + 0.5) / size - 0.5) * side) * stored
    reach = (side * stored / size).clamp(min=1)[..., None]
    t = ((torch.arange(stored) + 0.5 - places[..., None]) / reach).abs().clamp(max=2)
    weights = torch.where(t < 1, (1.5 * t - 2.5) * t * t + 1, 0.5 * (1 - t) * (t - 2).square())
    return weights / weights.sum(2, keepdim=True)


class TwoLooks(nn.Module):
    """From uint8 photos of `shape`, a height and a width, to logits."""

    def __init__(self, weights: Weights, size: int, shape: tuple[int, int]) -> None:
        super().__init__()
        self.size, self.shape = size, shape
        self.proportions = max(shape) / torch.tensor(shape[::-1])
        self.whole = [_bicubic(n, size, torch.tensor(0.5), torch.ones(1, 1)) for n in shape]
        self.trunk, self.pooling = Trunk(weights), Pooling(weights, size // _PATCH)
        self.likeness, self.classifier = Likeness(size // _PATCH), _linear(weights, "logits")
        self.mean = torch.tensor(weights["standardize/moving_mean"])
        self.gain = 0.3 * (torch.tensor(weights["standardize/moving_variance"]) + 1e-3).rsqrt()

    def use_onednn(self) -> None:
        if torch.backends.mkldnn.is_available():
            for block in (*self.trunk.earlier, *self.trunk.later):
                block.use_onednn()

    def look(self, photos: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        lines = (rows @ photos.flatten(2)).transpose(1, 2).reshape(-1, self.shape[1], 3 * self.size)
        looks = (columns @ lines).reshape(-1, self.size, 3, self.size).permute(0, 3, 1, 2)
        return self.trunk(looks.contiguous())

    def forward(self, images: Tensor) -> Tensor:
        photos = images.float()
        tokens = self.look(photos, *self.whole)
        first, attention = self.pooling(tokens)
        centres, side = self.likeness(tokens[:, 1:], attention)
        sides = ((2 * side).clamp(min=1 / 8) * self.proportions).clamp(max=1)
        centres = centres.clamp(sides / 2, 1 - sides / 2)
        rows = _bicubic(self.shape[0], self.size, centres[:, 1:], sides[:, 1:])
        columns = _bicubic(self.shape[1], self.size, centres[:, :1], sides[:, :1])
        second, _ = self.pooling(self.look(photos, rows, columns.flip(1)))
        both = first.lerp(second, 1 / 3)
        pooled, mapped = both[:, : len(self.mean)], both[:, len(self.mean) :]
        return (self.classifier((pooled - self.mean) * self.gain) + mapped) / 2
