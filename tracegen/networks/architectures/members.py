"""Layers that hold the weights of several networks, so that one matrix product serves them all."""

import torch
from torch import Tensor, nn

from tracegen.networks.batches import overlapping_windows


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


class Recurrence(nn.Module):
    """One bidirectional GRU per member, over overlapping windows of at most `2 * reach + 1` rows of a trace.

    It computes what `nn.GRU` does. That class would run the members and the directions one after another.
    """

    def __init__(self, members: int, width: int, reach: int) -> None:
        super().__init__()
        self.reach, self.hidden = reach, (width + 1) // 2
        self.from_row = Linear(members, width, 6 * self.hidden)
        self.from_state = Linear(2 * members, self.hidden, 3 * self.hidden)

    def forward(self, x: Tensor, trace: Tensor) -> Tensor:
        """Map [members, rows, width] to [members, rows, 2 * hidden]: the forward state, then the backward one."""
        first, length, window = overlapping_windows(trace, self.reach)
        members, rows, _ = x.shape
        steps = torch.arange(2 * self.reach + 1, device=x.device)[:, None].minimum(length - 1)
        gates = self.from_row(x).chunk(2, -1)
        order = first + steps, first + length - 1 - steps  # the padding comes last in both directions
        inputs = torch.cat([own.index_select(1, at.flatten()) for own, at in zip(gates, order, strict=True)])
        state, states = inputs.new_zeros(2 * members, len(first), self.hidden), []
        for step in inputs.unflatten(1, steps.shape).unbind(1):
            (given, new), (kept, old) = (own.split(2 * self.hidden, -1) for own in (step, self.from_state(state)))
            reset, update = (given + kept).sigmoid().chunk(2, -1)
            state = torch.lerp(torch.addcmul(new, reset, old).tanh(), state, update)
            states.append(state)
        place = torch.arange(rows, device=x.device) - first[window]
        pairs = zip(torch.cat(states, 1).chunk(2), (place, length[window] - 1 - place), strict=True)
        return torch.cat([own.index_select(1, at * len(first) + window) for own, at in pairs], -1)
