"""The network: channels by steps in, one 73-way output per step out."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tracegen.errors import InputError
from tracegen.labels.taxonomy import L2


@dataclass(frozen=True)
class Architecture:
    width: int = 64
    dilations: tuple[int, ...] = (1, 4, 16)
    dropout: float = 0.1

    def __post_init__(self) -> None:
        if min(self.width, *self.dilations, 1) < 1 or not 0 <= self.dropout < 1:
            raise InputError("model.width and model.dilations must be positive, and model.dropout below 1")


@dataclass(frozen=True)
class Scaling:
    """Each channel's mean and standard deviation over the training steps."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


class Block(nn.Module):
    def __init__(self, width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.dilation = dilation
        self.norm = nn.LayerNorm(width)
        self.mix = nn.Sequential(nn.Linear(3 * width, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, width))

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        d = self.dilation
        here = self.norm(x) * real
        padded = nn.functional.pad(here, (0, 0, d, d))
        return x + self.mix(torch.cat([padded[:, : -2 * d], here, padded[:, 2 * d :]], -1))


class Network(nn.Module):
    """Dilated residual convolutions. A trace's result does not depend on how its batch is padded."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, scaling: Scaling) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(scaling.mean), persistent=False)
        self.register_buffer("std", torch.tensor(scaling.std), persistent=False)
        width = architecture.width
        self.stem = nn.Sequential(nn.Linear(2 * len(scaling.mean), width), nn.ReLU(), nn.Linear(width, width))
        self.blocks = nn.ModuleList(Block(width, d, architecture.dropout) for d in architecture.dilations)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, len(L2)))

    def forward(self, values: Tensor, weight: Tensor) -> Tensor:
        """Logits [batch, steps, 73] from values [batch, channels, steps] and weight [batch, steps].

        NaN is a missing value, and a negative weight is padding.
        """
        values = values.transpose(1, 2)
        scaled = ((values - self.mean) / self.std).nan_to_num().clamp(-10, 10)
        x = self.stem(torch.cat([scaled, values.isnan().float()], -1))
        real = (weight >= 0).unsqueeze(-1)
        for block in self.blocks:
            x = block(x, real)
        return self.head(x)
