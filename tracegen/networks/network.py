"""The network: rows of channels in, one 73-way output per row out."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from tracegen.errors import InputError
from tracegen.labels.taxonomy import L2
from tracegen.networks.features import columns_read, features_of

_MOST_DEVIATIONS = 6


@dataclass(frozen=True)
class Architecture:
    width: int = 64
    dilations: tuple[int, ...] = (1,)
    """One residual block for each, which reads the rows that far before and after."""
    members: int = 1
    """Networks that are trained side by side, and whose probabilities are averaged."""

    def __post_init__(self) -> None:
        if min(self.width, self.members, *self.dilations) < 1:
            raise InputError("model.width, model.members and model.dilations must be positive; give 1 or more")


@dataclass(frozen=True)
class Scaling:
    """Each feature's mean and standard deviation in training."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def of(cls, values: Tensor, channel_set: str) -> "Scaling":
        features = features_of(values, channel_set)
        mean = features.nanmean(0).nan_to_num()
        std = (features - mean).square().nanmean(0).sqrt()
        return cls(tuple(mean.tolist()), tuple(torch.where(std > 1e-4, std, 1).tolist()))


class Linear(nn.Module):
    """One linear layer per member, on [members, rows, inputs]."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


def _two_layers(architecture: Architecture, inputs: int) -> nn.Module:
    members, width = architecture.members, architecture.width
    return nn.Sequential(Linear(members, inputs, width), nn.ReLU(inplace=True), Linear(members, width, width))


def _normalised(x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:])


class Network(nn.Module):
    """Dilated residual convolutions over traces that are laid end to end. No trace sees another."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, scaling: Scaling, channel_set: str) -> None:
        super().__init__()
        self.architecture, self.channel_set = architecture, channel_set
        self.register_buffer("mean", torch.tensor(scaling.mean), persistent=False)
        self.register_buffer("std", torch.tensor(scaling.std), persistent=False)
        self.read = columns_read(channel_set)
        self.stem = _two_layers(architecture, len(scaling.mean) + len(self.read))
        self.blocks = nn.ModuleList(_two_layers(architecture, 3 * architecture.width) for _ in architecture.dilations)
        self.head = Linear(architecture.members, architecture.width, len(L2))

    def forward(self, values: Tensor, trace: Tensor) -> Tensor:
        """Logits [members, rows, 73] from values [rows, channels], NaN where missing, and each row's trace."""
        scaled = ((features_of(values, self.channel_set) - self.mean) / self.std).nan_to_num_()
        inputs = torch.cat([scaled.clamp_(-_MOST_DEVIATIONS, _MOST_DEVIATIONS), values.isnan()[:, self.read]], 1)
        x = self.stem(inputs.expand(self.architecture.members, -1, -1))
        for block, d in zip(self.blocks, self.architecture.dilations, strict=True):
            here, around = _normalised(x), functional.pad(trace, (d, d), value=-1)[:, None]
            padded = functional.pad(here, (0, 0, d, d))
            before, after = (
                padded[:, at] * (around[at] == trace[:, None]) for at in (slice(-2 * d), slice(2 * d, None))
            )
            x = x + block(torch.cat([before, here, after], -1))
        return self.head(_normalised(x))
