"""`model=dilated`: residual convolutions, each of which reads one row before and one after, and an optional GRU."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from tracegen.networks.architectures.members import Linear, Recurrence
from tracegen.networks.architectures.protocol import require_positive
from tracegen.system.errors import InputError


def _two_layers(members: int, inputs: int, width: int) -> nn.Module:
    return nn.Sequential(Linear(members, inputs, width), nn.ReLU(inplace=True), Linear(members, width, width))


def _normalised(x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:])


class Dilated(nn.Module):
    """Two layers per row, a residual convolution for each dilation, and with `context` a bidirectional GRU.

    configs/model/dilated.yaml explains the settings. `tracegen.networks.numpy_model` computes the same without PyTorch.
    """

    def __init__(
        self, inputs: int, width: int = 64, dilations: Sequence[int] = (1,), members: int = 1, context: int = 0
    ) -> None:
        require_positive(width=width, members=members)
        if not isinstance(dilations, list | tuple) or not all(type(d) is int and d > 0 for d in dilations):
            raise InputError(f"model.dilations={dilations} is not a list of positive whole numbers; write [a] or [a,b]")
        if type(context) is not int or context < 0:
            raise InputError(f"model.context={context} is not a number of rows; give one, or 0 for no GRU")
        super().__init__()
        self.width, self.dilations, self.members = width, dilations, members
        self.reach = max(sum(dilations), context)
        self.stem = _two_layers(members, inputs, width)
        self.blocks = nn.ModuleList(_two_layers(members, 3 * width, width) for _ in dilations)
        self.recurrence = Recurrence(members, width, context) if context else None
        if self.recurrence:
            self.mix = _two_layers(members, width + 2 * self.recurrence.hidden, width)

    def forward(self, rows: Tensor, trace: Tensor) -> Tensor:
        """Map [rows, inputs] to [members, rows, width]. A neighbour in another trace is read as zeros."""
        x = alone = self.stem(rows.expand(self.members, -1, -1))
        for block, d in zip(self.blocks, self.dilations, strict=True):
            here, around = _normalised(x), functional.pad(trace, (d, d), value=-1)[:, None]
            padded = functional.pad(here, (0, 0, d, d))
            before, after = (
                padded[:, at] * (around[at] == trace[:, None]) for at in (slice(-2 * d), slice(2 * d, None))
            )
            x = x + block(torch.cat([before, here, after], -1))
        if self.recurrence:
            here = _normalised(alone)
            x = x + self.mix(torch.cat([here, self.recurrence(here, trace)], -1))
        return _normalised(x)
