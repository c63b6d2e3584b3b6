"""What the network derives from each channel set. A feature is NaN where a channel that it needs is."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from tracegen.networks.patterns import launch_patterns
from tracegen.traces.channels import LAUNCH_BITS, REGISTRY, SHAPE_SET, Channels, Scale, sets_in

DURATION, GRID_X, BLOCK_X, REGISTERS, SHARED_MEMORY = 0, 1, 4, 7, 8
KERNEL = slice(4, 9)
"""The launch channels that stay the same whatever a kernel is given: block, registers and shared memory."""
CHANNELS_READ = {name: channels.read or len(channels.names) for name, channels in REGISTRY.items()}

_FLOOR = 1e-3
_START_NS, _LEAST_NS = 1000, 300
_FULL_GPU_BITS = 17
"""Below about this many threads, a kernel's time no longer shrinks with them."""


def launch_sizes(values: Tensor) -> Tensor:
    """Duration, grid, block, registers and shared memory in their own units, from rows of launch channels."""
    return torch.exp2((values[:, : len(LAUNCH_BITS)] * values.new_tensor(LAUNCH_BITS)).clamp(0, 60)) - 1


def launch_channels(sizes: Tensor) -> Tensor:
    """The inverse of `launch_sizes`."""
    return torch.log2(1 + sizes) / sizes.new_tensor(LAUNCH_BITS)


def _fractions(channels: Channels, values: Tensor) -> Tensor:
    """Ratios of two counters depend little on the problem's size or the GPU."""
    logs = (values.clamp(min=0) + _FLOOR).log()
    above, below = ([channels.names.index(pair[side]) for pair in channels.ratios] for side in (0, 1))
    return torch.cat([values, logs, logs[:, above] - logs[:, below]], 1)


def _launch_shapes(channels: Channels, values: Tensor) -> Tensor:
    sizes = launch_sizes(values)
    logs = sizes.clamp(min=1).log2()
    blocks, threads = logs[:, 1:4].sum(1), logs[:, 4:7].sum(1)
    pace = (sizes[:, DURATION] - _START_NS).clamp(min=_LEAST_NS).log2() - (blocks + threads).clamp(min=_FULL_GPU_BITS)
    derived = [blocks, threads, blocks + threads, pace, sizes[:, REGISTERS].clamp(max=48)]
    usual_block = [(1 - 8 * (threads - bits).abs()).clamp(min=0) for bits in (7, 8, 9)]
    in_use = logs[:, [2, 3, 5, SHARED_MEMORY]].clamp(max=1)
    return torch.cat([logs, in_use, torch.stack(derived + usual_block, 1)], 1)


_BY_SCALE = {Scale.FRACTIONS: _fractions, Scale.LAUNCH_SHAPES: _launch_shapes}

FEATURES: dict[str, Callable[[Tensor], Tensor]] = {
    name: partial(_BY_SCALE[channels.scale], channels) for name, channels in REGISTRY.items()
}
"""For each set: [rows, features] from [rows, channels]."""


def features_of(values: Tensor, channel_set: str, trace: Tensor | None = None) -> Tensor:
    """[rows, features] of all the sets, side by side. With each row's `trace` id, the `launch_patterns` follow."""
    sets = sets_in(channel_set)
    features = [FEATURES[name](values[:, columns]) for name, columns in sets.items()]
    if trace is not None and SHAPE_SET in sets:
        features.append(launch_patterns(launch_sizes(values[:, sets[SHAPE_SET]]), trace))
    return torch.cat(features, 1)


def columns_read(channel_set: str) -> list[int]:
    """The indices of the channels that a network reads. The others are stored only for people."""
    return [own.start + i for name, own in sets_in(channel_set).items() for i in range(CHANNELS_READ[name])]
