"""What the network derives from each channel set. A feature is NaN where a channel that it needs is."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tracegen.networks.arrays import Array, converted, library_of, like
from tracegen.traces.channels import LAUNCH_BITS, REGISTRY, SHAPE_SET, Channels, Scale, sets_in

if TYPE_CHECKING:
    from torch import Tensor

DURATION, GRID_X, BLOCK_X, REGISTERS, SHARED_MEMORY = 0, 1, 4, 7, 8
KERNEL = slice(4, 9)
"""The launch channels that stay the same whatever a kernel is given: block, registers and shared memory."""
NEIGHBOURS = 2
"""Each launch is compared with this many before it and after it."""

_MOST_BITS = 6
_SHORT_BITS = (10, 13)
"""Durations from 1 to 8 microseconds, where the launch itself takes most of the time."""
_FLOOR = 1e-3
_MOST_DEVIATIONS = 6
_START_NS, _LEAST_NS = 1000, 300
_FULL_GPU_BITS = 17
"""Below about this many threads, a kernel's time no longer shrinks with them."""


def launch_sizes(values: Array) -> Array:
    """Duration, grid, block, registers and shared memory in their own units, from rows of launch channels."""
    return library_of(values).exp2((values[:, : len(LAUNCH_BITS)] * like(values, LAUNCH_BITS)).clip(0, 60)) - 1


def launch_channels(sizes: Array) -> Array:
    """The inverse of `launch_sizes`."""
    return library_of(sizes).log2(1 + sizes) / like(sizes, LAUNCH_BITS)


def _side_by_side(parts: list[Array]) -> Array:
    """Join columns, and keep each column in one piece of memory, as `condense` does. That is several times faster."""
    return library_of(parts[0]).concatenate([part.T for part in parts]).T


def _fractions(channels: Channels, values: Array) -> Array:
    """Ratios of two counters depend little on the problem's size or the GPU."""
    xp = library_of(values)
    logs = xp.log(values.clip(min=0) + _FLOOR)
    above, below = ([channels.names.index(pair[side]) for pair in channels.ratios] for side in (0, 1))
    return _side_by_side([values, logs, (logs.T[above] - logs.T[below]).T])


def launch_pace(sizes: Array, threads: Array) -> Array:
    """The log2 of the time per thread, from rows of `launch_sizes` and the log2 of each launch's threads."""
    working = (sizes[:, DURATION] - _START_NS).clip(min=_LEAST_NS)
    return library_of(sizes).log2(working) - threads.clip(min=_FULL_GPU_BITS)


def _launch_shapes(channels: Channels, values: Array) -> Array:
    xp, sizes = library_of(values), launch_sizes(values)
    logs = xp.log2(sizes.clip(min=1))
    blocks, threads = logs[:, 1:4].sum(1), logs[:, 4:7].sum(1)
    pace = launch_pace(sizes, blocks + threads)
    derived = [blocks, threads, blocks + threads, pace, sizes[:, REGISTERS].clip(max=48)]
    usual_block = [(1 - 8 * abs(threads - bits)).clip(min=0) for bits in (7, 8, 9)]
    in_use = logs[:, [2, 3, 5, SHARED_MEMORY]].clip(max=1)
    return xp.concatenate([logs, in_use, xp.stack(derived + usual_block, 1)], 1)


def launch_patterns(sizes: Array, trace: Array) -> Array:
    """[rows, features] from the rows of `launch_sizes` and each row's trace id.

    A feature is NaN where a size that it needs is missing, or where the neighbour would lie in another trace.
    """
    xp, sizes = library_of(sizes), sizes.round().clip(min=1)
    logs = xp.log2(sizes)
    duration, grid_x, *_, shared = logs.T
    blocks, threads = logs[:, 1:4].sum(1), logs[:, 4:7].sum(1)
    grid_twos, registers_twos, shared_twos = _twos(sizes[:, [1, 7, 8]]).T
    alone = [
        grid_twos.clip(max=8),
        grid_x - grid_twos,
        (shared - threads).clip(min=-1),
        shared_twos,
        _is_zero(blocks),
        _is_zero(registers_twos.clip(max=3) - 3),
        duration.clip(*_SHORT_BITS),
    ]
    compared = xp.concatenate([xp.stack([duration, blocks, blocks + threads], 1), logs[:, 1:]], 1)
    change = compared[:, None] - neighbours_of(compared, trace)
    ratios, grid, kernel = change[..., :3], change[..., 3:6], change[..., 6:]
    alike = [abs(grid).sum(-1), xp.nanmean(abs(kernel), -1), ratios[..., 2] - ratios[..., 2].round()]
    relative: Any = xp.concatenate([ratios.clip(-_MOST_BITS, _MOST_BITS), _is_zero(xp.stack(alike, -1))], -1)
    return xp.concatenate([xp.stack(alone, 1), *relative.swapaxes(0, 1)], 1)


def neighbours_of(rows: Array, trace: Array) -> Array:
    """[rows, 2 * NEIGHBOURS, columns]: the rows before and after each row, NaN beyond the ends of its trace."""
    xp, steps = library_of(rows), like(trace, [step for step in range(-NEIGHBOURS, NEIGHBOURS + 1) if step])
    wanted = xp.arange(len(rows), device=rows.device)[:, None] + steps
    found = wanted.clip(0, len(rows) - 1)
    return xp.where(((found != wanted) | (trace[found] != trace[:, None]))[..., None], xp.nan, rows[found])


def _twos(numbers: Array) -> Array:
    """How often each number can be halved."""
    xp = library_of(numbers)
    whole = converted(xp.nan_to_num(numbers, nan=1), xp.int64)
    return xp.where(xp.isnan(numbers), xp.nan, xp.log2(converted(whole & -whole, numbers.dtype)))


def _is_zero(bits: Array) -> Array:
    xp = library_of(bits)
    return xp.where(xp.isnan(bits), xp.nan, converted(abs(bits) < 1e-3, bits.dtype))


_BY_SCALE: dict[Scale, Any] = {Scale.FRACTIONS: _fractions, Scale.LAUNCH_SHAPES: _launch_shapes}
"""Each gives a set's [rows, features] from its [rows, channels]."""


def features_of(values: Array, channel_set: str, trace: Array | None = None) -> Array:
    """[rows, features] of all the sets, side by side. With each row's `trace` id, the `launch_patterns` follow."""
    sets = sets_in(channel_set)
    features = [_BY_SCALE[REGISTRY[name].scale](REGISTRY[name], values[:, columns]) for name, columns in sets.items()]
    if trace is not None and SHAPE_SET in sets:
        features.append(launch_patterns(launch_sizes(values[:, sets[SHAPE_SET]]), trace))
    return _side_by_side(features) if len(features) > 1 else features[0]


def columns_read(channel_set: str) -> list[int]:
    """The indices of the channels that a network reads. The others are stored only for people."""
    sets = sets_in(channel_set)
    return [i for name, columns in sets.items() for i in range(columns.start, columns.stop)[: REGISTRY[name].read]]


def network_inputs(values: Array, channel_set: str, trace: Array | None, mean: Array, std: Array) -> Array:
    """What an encoder reads: the scaled `features_of` the first arguments, then a flag for each missing channel."""
    xp = library_of(values)
    scaled = features_of(values, channel_set, trace)
    scaled -= mean
    scaled /= std
    out = None if getattr(scaled, "requires_grad", False) else scaled
    scaled = xp.clip(scaled, -_MOST_DEVIATIONS, _MOST_DEVIATIONS, out=out)
    missing = converted(xp.isnan(values.T)[columns_read(channel_set)], scaled.dtype)
    return _side_by_side([xp.nan_to_num(scaled), missing.T])


@dataclass(frozen=True)
class Scaling:
    """Each feature's mean and standard deviation in training."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    patterns: bool = False
    """Whether launch channels also give the `launch_patterns`. In a version 1 checkpoint they do not."""

    @classmethod
    def of(cls, values: "Tensor", channel_set: str, trace: "Tensor | None" = None) -> "Scaling":
        """Measure both on the `features_of` these arguments. A constant feature gets a deviation of 1."""
        features = features_of(values, channel_set, trace)
        mean = features.nanmean(0).nan_to_num()
        std = (features - mean).square().nanmean(0).sqrt()
        return cls(tuple(mean.tolist()), tuple(std.where(std > 1e-4, 1).tolist()), trace is not None)
