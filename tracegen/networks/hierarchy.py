"""L1 and L2 answers from one 73-way output. They cannot contradict."""

import torch
from torch import Tensor

from tracegen.labels.taxonomy import L1, PARENT

_CHILD_OF = (torch.tensor(PARENT)[:, None] == torch.arange(len(L1))).float()


def l1_probabilities(l2: Tensor) -> Tensor:
    """An L1 class's probability is the sum of its children's."""
    return l2 @ _CHILD_OF.to(l2)


def decide(l2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The likeliest L1 class and the likeliest of its children, then the probability of each."""
    l1_probability, l1 = l1_probabilities(l2).max(-1)
    l2_probability, child = (l2 * _CHILD_OF.T.to(l2)[l1]).max(-1)
    return l1, child, l1_probability, l2_probability
