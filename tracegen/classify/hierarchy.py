"""L1 and L2 answers, per step and per trace, from one 73-way output. They cannot contradict."""

import torch
from torch import Tensor

from tracegen.labels.taxonomy import L1, PARENT

_CHILD_OF = (torch.tensor(PARENT)[:, None] == torch.arange(len(L1))).float()


def l1_probabilities(l2: Tensor) -> Tensor:
    """An L1 class's probability is the sum of its children's."""
    return l2 @ _CHILD_OF.to(l2)


def trace_probabilities(steps: Tensor, weight: Tensor) -> Tensor:
    """The mean over steps, weighted by time. A negative weight is padding."""
    weight = (weight + 1e-9).clamp(min=0).unsqueeze(-1)
    return (steps * weight).sum(-2) / weight.sum(-2)


def decide(l2: Tensor) -> tuple[Tensor, Tensor]:
    """The likeliest L1 class, and the likeliest of its children."""
    l1 = l1_probabilities(l2).argmax(-1)
    return l1, (l2 * _CHILD_OF.T.to(l2)[l1]).argmax(-1)
