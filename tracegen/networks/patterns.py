"""Features of launches that carry over between GPUs and problem sizes: round numbers, and ratios to the neighbours."""

import torch
from torch import Tensor

NEIGHBOURS = 2
"""Each launch is compared with this many before it and after it."""

_MOST_BITS = 6
_SHORT_BITS = (10, 13)
"""Durations from 1 to 8 microseconds, where the launch itself takes most of the time."""


def launch_patterns(sizes: Tensor, trace: Tensor) -> Tensor:
    """[rows, features] from the rows of `launch_sizes` and each row's trace id.

    A feature is NaN where a size that it needs is missing, or where the neighbour would lie in another trace.
    """
    sizes = sizes.round().clamp(min=1)
    logs = sizes.log2()
    duration, grid_x, *_, shared = logs.T
    blocks, threads = logs[:, 1:4].sum(1), logs[:, 4:7].sum(1)
    grid_twos, registers_twos, shared_twos = _twos(sizes[:, [1, 7, 8]]).T
    own = [
        grid_twos.clamp(max=8),
        grid_x - grid_twos,
        (shared - threads).clamp(min=-1),
        shared_twos,
        _is_zero(blocks),
        _is_zero(registers_twos.clamp(max=3) - 3),
        duration.clamp(*_SHORT_BITS),
    ]
    compared = torch.cat([torch.stack([duration, blocks, blocks + threads], 1), logs[:, 1:]], 1)
    change = compared[:, None] - neighbours_of(compared, trace)
    ratios, grid, kernel = change.split([3, 3, 5], -1)
    alike = [grid.abs().sum(-1), kernel.abs().nanmean(-1), ratios[..., 2] - ratios[..., 2].round()]
    relative = torch.cat([ratios.clamp(-_MOST_BITS, _MOST_BITS), _is_zero(torch.stack(alike, -1))], -1)
    return torch.cat([torch.stack(own, 1), relative.flatten(1)], 1)


def neighbours_of(rows: Tensor, trace: Tensor) -> Tensor:
    """[rows, 2 * NEIGHBOURS, columns]: the rows before and after each row, NaN beyond the ends of its trace."""
    steps = trace.new_tensor([step for step in range(-NEIGHBOURS, NEIGHBOURS + 1) if step])
    wanted = torch.arange(len(rows), device=rows.device)[:, None] + steps
    found = wanted.clamp(0, len(rows) - 1)
    return rows[found].masked_fill(((found != wanted) | (trace[found] != trace[:, None]))[..., None], torch.nan)


def _twos(numbers: Tensor) -> Tensor:
    """How often each number can be halved."""
    whole = numbers.nan_to_num(1).long()
    return (whole & -whole).to(numbers.dtype).log2().masked_fill(numbers.isnan(), torch.nan)


def _is_zero(bits: Tensor) -> Tensor:
    return (bits.abs() < 1e-3).to(bits.dtype).masked_fill(bits.isnan(), torch.nan)
