"""Seeded random programs of several operations, which give the model traces whose class changes over time."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tracegen.labels.taxonomy import L1
from tracegen.system.errors import InputError
from tracegen.workloads.base import Program, Workload
from tracegen.workloads.ops import DTYPES
from tracegen.workloads.ops.makers import normal
from tracegen.workloads.ops.shapes import FAMILIES, Shape
from tracegen.workloads.ops.table import OPERATIONS
from tracegen.workloads.streams import together

Drawn = tuple[Callable[[torch.dtype, torch.device], Program], dict[str, Any]]
"""A randomly drawn program: the function that builds it, and its settings for `Workload.details`."""
Link = tuple[str, Shape, int]
"""A class, a shape, and how often it runs in a row."""

_HEAD = 64
_AXES = {
    # Each axis as (least, most, step).
    "tokens": ((2, 8, 1), (256, 2048, 8), (512, 3072, 64)),
    "images": ((4, 24, 1), (64, 320, 16), (24, 80, 2), (24, 80, 2)),
    "signals": ((2, 12, 1), (64, 512, 32), (1000, 8000, 40)),
    "volumes": ((1, 3, 1), (16, 96, 8), (8, 32, 2), (16, 56, 2), (16, 56, 2)),
    "products": ((512, 6144, 64), (512, 4096, 64), (512, 4096, 64)),
    "heads": ((1, 6, 1), (4, 20, 1), (256, 1280, 32), (32, 128, 32)),
}


def workloads(chain: int, overlap: int, transformer: int, convnet: int, seed: int = 0) -> Iterator[Workload]:
    """Yield the given number of programs of each kind. Each depends only on its kind, its number and `seed`."""
    counts = {"chain": chain, "overlap": overlap, "transformer": transformer, "convnet": convnet}
    for key, number in {"seed": seed, **counts}.items():
        if not isinstance(number, int) or number < 0:
            raise InputError(f"kernel.{key}={number} is not a whole number; give 0 or more")
    for (kind, count), draw in zip(counts.items(), (_chain, _overlap, _transformer, _convnet), strict=True):
        for number in range(count):
            variant = f"{kind}/s{seed}_{number:03d}"
            rng = random.Random(variant)
            dtype = rng.choice(list(DTYPES))
            make, details = draw(rng, number)
            build = partial(make, DTYPES[dtype])
            yield Workload("composed", variant, f"composed:{variant}", build, details=details | {"dtype": dtype})


def _new_shape(family: str, rng: random.Random) -> Shape:
    """Draw a random shape of a family in `FAMILIES`, other than the shapes that `ops` uses."""
    while True:
        shape = tuple(rng.randrange(least, most + 1, step) for least, most, step in _AXES[family])
        if shape not in FAMILIES[family].values():
            return shape


def _links(rng: random.Random, count: int) -> list[Link]:
    """Operations of different L1 classes, so that small families come up as often as large ones."""
    links = []
    for l1 in rng.sample(L1, count):
        l2 = rng.choice(sorted(name for name in OPERATIONS if name.startswith(f"{l1}_")))
        links.append((l2, _new_shape(rng.choice(OPERATIONS[l2].families), rng), rng.randint(1, 4)))
    return links


def _in_order(links: list[Link], dtype: torch.dtype, device: torch.device) -> Program:
    made = tuple((OPERATIONS[l2].make(shape, dtype, device), times) for l2, shape, times in links)
    runs = [run for run, times in made for _ in range(times)]

    def run_all() -> Any:
        for run in runs[:-1]:
            run()
        return runs[-1]()

    return Program(run_all, links=made)


def _side_by_side(first: list[Link], second: list[Link], dtype: torch.dtype, device: torch.device) -> Program:
    one, other = _in_order(first, dtype, device), _in_order(second, dtype, device)
    return Program(together(one.run, other.run, device), links=one.links + other.links)


def _chain(rng: random.Random, number: int) -> Drawn:
    """Draw 3 to 6 operations of different L1 classes, which run in order on one stream, each 1 to 4 times."""
    links = _links(rng, rng.randint(3, 6))
    return partial(_in_order, links), {"streams": [links]}


def _overlap(rng: random.Random, number: int) -> Drawn:
    """Draw operations as `_chain` does, and deal them alternately to two streams that run at once."""
    links = _links(rng, rng.randint(3, 6))
    return partial(_side_by_side, links[::2], links[1::2]), {"streams": [links[::2], links[1::2]]}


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


def _block_program(
    block: partial[Any], shape: Shape, backward: bool, dtype: torch.dtype, device: torch.device
) -> Program:
    with device:
        module = block().to(dtype).train(backward)
    x = normal(shape, dtype, device).requires_grad_(backward)

    def run() -> Tensor | tuple[Tensor, ...]:
        with torch.set_grad_enabled(backward):
            y = module(x)
            # Gradients are returned, not accumulated, so that every iteration launches the same kernels.
            return torch.autograd.grad(y, [x, *module.parameters()], y.detach()) if backward else y

    return Program(run)


def _drawn(block: partial[Any], shape: Shape, number: int) -> Drawn:
    backward = bool(number % 2)
    return partial(_block_program, block, shape, backward), {"shape": shape, "backward": backward, **block.keywords}


def _transformer(rng: random.Random, number: int) -> Drawn:
    """Draw a transformer block with a random shape, norm, activation and mask. An odd `number` adds a backward pass."""
    shape = _new_shape("tokens", rng)
    norm, activation = rng.choice(["LayerNorm", "RMSNorm"]), rng.choice(["GELU", "SiLU", "ReLU"])
    return _drawn(
        partial(Transformer, shape[-1], norm=norm, activation=activation, causal=rng.random() < 0.5), shape, number
    )


def _convnet(rng: random.Random, number: int) -> Drawn:
    """Draw a convolutional block with a random shape and random layers. An odd `number` adds a backward pass."""
    shape = _new_shape("images", rng)
    block = partial(
        ConvBlock,
        shape[1],
        norm=rng.choice(["BatchNorm2d", "GroupNorm"]),
        activation=rng.choice(["ReLU", "SiLU", "Hardswish"]),
        depthwise=rng.random() < 0.5,
        pool=rng.choice(["MaxPool2d", "AvgPool2d"]),
    )
    return _drawn(block, shape, number)
