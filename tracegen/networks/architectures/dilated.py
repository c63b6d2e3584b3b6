"""`model=dilated`: residual convolutions, each of which reads one row before and one after, and an optional GRU."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from tracegen.networks.architectures.protocol import require_positive
from tracegen.networks.batches import windows_of
from tracegen.system.errors import InputError


class Linear(nn.Module):
    """One linear layer per member of an ensemble, so that one matrix product serves them all."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(members, 1, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        """Map [members, rows, inputs] to [members, rows, outputs]."""
        return torch.baddbmm(self.bias, x, self.weight)


class Recurrence(nn.Module):
    """One bidirectional GRU per member, over windows of at most `2 * reach + 1` rows of a trace.

    It computes what `nn.GRU` does. That class would run the members and the directions one after another.
    """

    def __init__(self, members: int, width: int, reach: int, stride: int = 0) -> None:
        super().__init__()
        self.reach, self.stride, self.hidden = reach, stride, (width + 1) // 2
        self.from_row = Linear(members, width, 6 * self.hidden)
        self.from_state = Linear(2 * members, self.hidden, 3 * self.hidden)

    def forward(self, x: Tensor, trace: Tensor) -> Tensor:
        """Map [members, rows, width] to [members, rows, 2 * hidden]: the forward state, then the backward one."""
        first, length, window = windows_of(trace, self.reach, self.stride)
        members, rows, _ = x.shape
        steps = torch.arange(2 * self.reach + 1, device=x.device)[:, None].minimum(length - 1)
        # Each row has two sets of gates, for the two directions. In both, the padding comes last.
        gates = self.from_row(x).view(2 * members * rows, -1)
        order = torch.stack([2 * (first + steps), 2 * (first + length - 1 - steps) + 1], 1)
        member = torch.arange(members, device=x.device)[:, None]
        order = (order[:, :, None] + 2 * rows * member).flatten(1)
        # One gather is faster to differentiate, and one per step stays in the cache.
        inputs: Iterable[Tensor] = (gates.index_select(0, at) for at in order)
        if x.requires_grad:
            inputs = gates.index_select(0, order.flatten()).unflatten(0, order.shape)
        state, states = gates.new_zeros(2 * members, len(first), self.hidden), []
        for gathered in inputs:
            step = gathered.view(2 * members, len(first), -1)
            (given, new), (kept, old) = (side.split(2 * self.hidden, -1) for side in (step, self.from_state(state)))
            reset, update = (given + kept).sigmoid_().chunk(2, -1)
            state = torch.lerp(_tanh(torch.addcmul(new, reset, old)), state, update)
            states.append(state)
        place = torch.arange(rows, device=x.device) - first[window]
        turn = torch.stack([2 * place, 2 * (length[window] - 1 - place) + 1], 1)
        at = (turn * members + member[:, None]) * len(first) + window[:, None]
        return torch.stack(states).view(-1, self.hidden).index_select(0, at.flatten()).view(members, rows, -1)


def _tanh(x: Tensor) -> Tensor:
    """On a CPU, this takes less than half the time of `torch.tanh`."""
    return (2 * x).sigmoid_().mul(2).sub_(1)


def _two_layers(members: int, inputs: int, width: int) -> nn.Module:
    return nn.Sequential(Linear(members, inputs, width), nn.ReLU(inplace=True), Linear(members, width, width))


def _normalised(x: Tensor) -> Tensor:
    """Layer normalisation. For narrow rows without gradients, these steps take half the time of PyTorch's own."""
    if x.requires_grad or not x.is_cpu:
        return functional.layer_norm(x, x.shape[-1:])
    centred = x - x.mean(-1, keepdim=True)
    return centred.mul_(centred.square().mean(-1, keepdim=True).add_(1e-5).rsqrt_())


class Dilated(nn.Module):
    """Two layers per row, a residual convolution for each dilation, and with `context` a bidirectional GRU.

    configs/model/dilated.yaml explains the settings. `tracegen.networks.numpy_model` computes the same without PyTorch.
    """

    def __init__(
        self,
        inputs: int,
        width: int = 64,
        dilations: Sequence[int] = (1,),
        members: int = 1,
        context: int = 0,
        stride: int = 0,
    ) -> None:
        require_positive(width=width, members=members)
        if not isinstance(dilations, list | tuple) or not all(type(d) is int and d > 0 for d in dilations):
            raise InputError(f"model.dilations={dilations} is not a list of positive whole numbers; write [a] or [a,b]")
        if type(context) is not int or context < 0:
            raise InputError(f"model.context={context} is not a number of rows; give one, or 0 for no GRU")
        if type(stride) is not int or stride < 0 or (context and stride > 2 * context + 1):
            raise InputError(f"model.stride={stride} does not fit the windows; give 1 to 2 * model.context + 1, or 0")
        super().__init__()
        self.width, self.dilations, self.members = width, dilations, members
        self.reach = max(sum(dilations), context)
        self.stem = _two_layers(members, inputs, width)
        self.blocks = nn.ModuleList(_two_layers(members, 3 * width, width) for _ in dilations)
        self.recurrence = Recurrence(members, width, context, stride) if context else None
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
