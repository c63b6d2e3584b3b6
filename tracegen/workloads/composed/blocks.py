"""Transformer and convolutional blocks. Odd-numbered programs run backward too."""

import random
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tracegen.workloads.composed.chains import Drawn, own_shape
from tracegen.workloads.ops.makers import Run, normal
from tracegen.workloads.ops.shapes import Shape

_HEAD = 64


class Transformer(nn.Module):
    """A pre-norm transformer block with heads of size 64. `norm` and `activation` name classes in `torch.nn`."""

    def __init__(self, width: int, norm: str, activation: str, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.norm, self.qkv, self.out = getattr(nn, norm)(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            getattr(nn, norm)(width),
            nn.Linear(width, 4 * width),
            getattr(nn, activation)(),
            nn.Linear(4 * width, width),
            nn.Dropout(0.1),
        )

    def forward(self, x: Tensor) -> Tensor:
        """Apply self-attention and the MLP, each with a residual, to `x` of shape [batch, tokens, width]."""
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, -1, _HEAD)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=self.causal).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class ConvBlock(nn.Module):
    """A residual block of a 3x3 and a 1x1 convolution, then pooling. Its string arguments name `torch.nn` classes."""

    def __init__(self, width: int, norm: str, activation: str, depthwise: bool, pool: str) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for size, groups in ((3, width if depthwise else 1), (1, 1)):
            layers += [
                nn.Conv2d(width, width, size, padding=size // 2, groups=groups, bias=False),
                nn.GroupNorm(16, width) if norm == "GroupNorm" else nn.BatchNorm2d(width),
                getattr(nn, activation)(),
            ]
        self.body, self.pool = nn.Sequential(*layers), getattr(nn, pool)(2)

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` of shape [batch, channels, H, W] to [batch, channels, H / 2, W / 2]."""
        return self.pool(x + self.body(x))


def _make(block: partial[Any], shape: Shape, backward: bool, dtype: torch.dtype, device: torch.device) -> Run:
    with device:
        module = block().to(dtype).train(backward)
    x = normal(shape, dtype, device).requires_grad_(backward)

    def run() -> Tensor | tuple[Tensor, ...]:
        with torch.set_grad_enabled(backward):
            y = module(x)
            # Gradients are returned, not accumulated, so that every iteration launches the same kernels.
            return torch.autograd.grad(y, [x, *module.parameters()], y.detach()) if backward else y

    return run


def _drawn(block: partial[Any], shape: Shape, number: int) -> Drawn:
    backward = bool(number % 2)
    return partial(_make, block, shape, backward), {"shape": shape, "backward": backward, **block.keywords}


def transformer(rng: random.Random, number: int) -> Drawn:
    """Draw a transformer block with a random shape, norm, activation and mask. An odd `number` adds a backward pass."""
    shape = own_shape("tokens", rng)
    norm, activation = rng.choice(["LayerNorm", "RMSNorm"]), rng.choice(["GELU", "SiLU", "ReLU"])
    return _drawn(
        partial(Transformer, shape[-1], norm=norm, activation=activation, causal=rng.random() < 0.5), shape, number
    )


def convnet(rng: random.Random, number: int) -> Drawn:
    """Draw a convolutional block with a random shape and random layers. An odd `number` adds a backward pass."""
    shape = own_shape("images", rng)
    block = partial(
        ConvBlock,
        shape[1],
        norm=rng.choice(["BatchNorm2d", "GroupNorm"]),
        activation=rng.choice(["ReLU", "SiLU", "Hardswish"]),
        depthwise=rng.random() < 0.5,
        pool=rng.choice(["MaxPool2d", "AvgPool2d"]),
    )
    return _drawn(block, shape, number)
