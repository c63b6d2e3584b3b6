"""Varies training rows as another run would. `crop` numbers each row's crop, in rising order."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tracegen.networks.batches import distinct
from tracegen.networks.features import (
    BLOCK_X,
    DURATION,
    GRID_X,
    KERNEL,
    REGISTERS,
    SHARED_MEMORY,
    launch_channels,
    launch_sizes,
)
from tracegen.traces.channels import REGISTRY, Scale, sets_in
from tracegen.traces.recording import Floats, Ints

_COUNTER_NOISE = 0.03
_MOST_DROPPED = 0.8
_SIZE, _SPEED, _TIMING, _REGISTERS, _SHARED_MEMORY = 1.5, 0.5, 0.1, 0.2, 0.8
"""Standard deviations, in powers of two."""
_FIXED_NS, _FIXED_GRID, _FIXED_SHARED_MEMORY = 2000, 4.5, 1000
"""Up to these, a value belongs to the kernel and not to the problem."""
_MOST_SHARED_MEMORY = 232_448
_TILE_SHARED_MEMORY, _TILE_REGISTERS, _TILE_BLOCKS = 8000, 64, (128, 256, 384)
"""A kernel above the first two works on tiles, and each library and GPU tiles in its own way."""


def drop_channels(values: Tensor, crop: Ints, share: float, rng: np.random.Generator) -> Tensor:
    """Set some channels to NaN in that share of the crops."""
    crops = (crop[-1] + 1, 1)
    rate = _MOST_DROPPED * rng.random(crops) * (rng.random(crops) < share)
    return values.masked_fill(torch.from_numpy((rng.random((len(rate), values.shape[1])) < rate)[crop]), torch.nan)


def _remeasured(values: Tensor, crop: Ints, rng: np.random.Generator) -> Tensor:
    noise = rng.lognormal(0, _COUNTER_NOISE, (crop[-1] + 1, values.shape[1]))
    return values * torch.from_numpy(noise[crop]).float()


def _relaunched(values: Tensor, crop: Ints, rng: np.random.Generator) -> Tensor:
    """As if on another problem size, another GPU, and another build of each kernel."""

    def factor(deviation: float, index: Ints) -> Floats:
        return np.exp2(rng.normal(0, deviation, index.max() + 1))[index]

    kernel = distinct(np.column_stack([crop, values[:, KERNEL].numpy()]))
    sizes = launch_sizes(values)
    ns, grid, registers, shared = (sizes.numpy()[:, i] for i in (DURATION, GRID_X, REGISTERS, SHARED_MEMORY))
    growth = np.where(grid > _FIXED_GRID, np.fmax(factor(_SIZE, crop), 1 / np.fmax(grid, 1)), 1)
    grid *= growth
    ns += np.maximum(ns - _FIXED_NS, 0) * (growth - 1)
    ns *= factor(_SPEED, crop) * factor(_TIMING, np.arange(len(crop)))
    rebuilt = (rng.random(crop[-1] + 1) < 0.5)[crop]
    registers[rebuilt] = (registers * factor(_REGISTERS, kernel)).round().clip(16, 255)[rebuilt]
    shared *= np.where(shared > _FIXED_SHARED_MEMORY, factor(_SHARED_MEMORY, kernel), 1)
    np.minimum(shared, _MOST_SHARED_MEMORY, out=shared)
    _retile(sizes.numpy(), kernel, rng)
    return torch.cat([launch_channels(sizes), values[:, sizes.shape[1] :]], 1)


def _retile(sizes: NDArray[np.float32], kernel: Ints, rng: np.random.Generator) -> None:
    """Give some tiled kernels another block, other registers, a flat grid, or their grid's axes in another order."""
    retiled, flat, turned = (rng.random((3, kernel.max() + 1)) < [[0.5], [0.4], [0.5]])[:, kernel]
    tiled = sizes[:, SHARED_MEMORY] > _TILE_SHARED_MEMORY
    retiled &= tiled & (sizes[:, REGISTERS] > _TILE_REGISTERS) & (sizes[:, BLOCK_X + 1] < 1.5)
    sizes[retiled, BLOCK_X] = rng.choice(_TILE_BLOCKS, kernel.max() + 1)[kernel[retiled]]
    growth = np.exp2(rng.normal(0, 0.5, kernel.max() + 1))[kernel[retiled]]
    sizes[retiled, REGISTERS] = (sizes[retiled, REGISTERS] * growth).round().clip(_TILE_REGISTERS, 255)
    grid = sizes[:, GRID_X:BLOCK_X]
    grid[retiled & flat] = grid[retiled & flat].prod(1, keepdims=True) ** [1, 0, 0]
    grid[tiled & turned] = rng.permuted(grid[tiled & turned], axis=1)


_BY_SCALE = {Scale.FRACTIONS: _remeasured, Scale.LAUNCH_SHAPES: _relaunched}

VARIATIONS: dict[str, Callable[[Tensor, Ints, np.random.Generator], Tensor]] = {
    name: _BY_SCALE[channels.scale] for name, channels in REGISTRY.items()
}


def varied(values: Tensor, channel_set: str, crop: Ints, rng: np.random.Generator) -> Tensor:
    """Each set's columns, varied in that set's way."""
    return torch.cat([VARIATIONS[name](values[:, own], crop, rng) for name, own in sets_in(channel_set).items()], 1)
