"""`model=dilated`: residual convolutions, each of which reads one row before and one row after."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from tracegen.errors import InputError
from tracegen.networks.architectures.protocol import Design


@dataclass(frozen=True)
class Architecture(Design):
    """The settings of the dilated architecture."""

    name = "dilated"

    width: int = 64
    dilations: tuple[int, ...] = (1,)
    """One residual block for each, which reads the rows that far before and after."""
    members: int = 1
    """Networks that are trained side by side, and whose probabilities are averaged."""

    def __post_init__(self) -> None:
        if min(self.width, self.members, *self.dilations) < 1:
            raise InputError("model.width, model.members and model.dilations must be positive; give 1 or more")

    def build(self, inputs: int) -> nn.Module:
        """A new `Dilated` with these settings."""
        return Dilated(inputs, self.width, self.dilations, self.members)


class Linear(nn.Module):
    """One linear layer per member."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        """Map [members, rows, inputs] to [members, rows, outputs]."""
        return torch.baddbmm(self.bias, x, self.weight)


def _two_layers(members: int, inputs: int, width: int) -> nn.Module:
    return nn.Sequential(Linear(members, inputs, width), nn.ReLU(inplace=True), Linear(members, width, width))


def _normalised(x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:])


class Dilated(nn.Module):
    """Two layers per row, then a residual convolution for each dilation. `Architecture` explains the settings."""

    def __init__(self, inputs: int, width: int = 64, dilations: Sequence[int] = (1,), members: int = 1) -> None:
        super().__init__()
        self.width, self.dilations, self.members, self.reach = width, dilations, members, sum(dilations)
        self.stem = _two_layers(members, inputs, width)
        self.blocks = nn.ModuleList(_two_layers(members, 3 * width, width) for _ in dilations)

    def forward(self, rows: Tensor, trace: Tensor) -> Tensor:
        """Map [rows, inputs] to [members, rows, width]. A neighbour in another trace is read as zeros."""
        x = self.stem(rows.expand(self.members, -1, -1))
        for block, d in zip(self.blocks, self.dilations, strict=True):
            here, around = _normalised(x), functional.pad(trace, (d, d), value=-1)[:, None]
            padded = functional.pad(here, (0, 0, d, d))
            before, after = (
                padded[:, at] * (around[at] == trace[:, None]) for at in (slice(-2 * d), slice(2 * d, None))
            )
            x = x + block(torch.cat([before, here, after], -1))
        return _normalised(x)
