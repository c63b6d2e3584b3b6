"""Varies training rows as another run would. `crop` numbers each row's crop, in rising order."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tracegen.classify.batches import distinct
from tracegen.classify.features import DURATION, GRID_X, KERNEL, REGISTERS, SHARED_MEMORY, launch_channels, launch_sizes
from tracegen.traces.recording import Floats, Ints

_COUNTER_NOISE = 0.03
_MOST_DROPPED = 0.8
_SIZE, _SPEED, _TIMING, _REGISTERS, _SHARED_MEMORY = 1.5, 0.5, 0.1, 0.1, 0.3
"""Standard deviations, in powers of two."""
_FIXED_NS, _FIXED_GRID, _FIXED_SHARED_MEMORY = 2000, 4.5, 1000
"""Up to these, a value belongs to the kernel and not to the problem."""


def drop_channels(values: Tensor, crop: Ints, share: float, rng: np.random.Generator) -> Tensor:
    """That share of the crops lose some of their channels."""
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
    return torch.cat([launch_channels(sizes), values[:, sizes.shape[1] :]], 1)


VARIATIONS: dict[str, Callable[[Tensor, Ints, np.random.Generator], Tensor]] = {
    "counters": _remeasured,
    "launch": _relaunched,
}
