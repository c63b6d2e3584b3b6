"""Train any PyTorch model on a corpus and its split. Run: python examples/04_your_own_training_loop.py CORPUS"""

import sys

import torch
from torch.utils.data import DataLoader

import tracegen

corpus = tracegen.open_corpus(sys.argv[1])
train, val = corpus.dataset("train"), corpus.dataset("val")


def features(batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """Each channel's mean over the busy time, and whether it was measured: a missing value is not a zero."""
    weight = batch["present"] * batch["weight"][:, None]
    means = (batch["values"] * weight).sum(-1) / weight.sum(-1).clamp(min=1e-9)
    return torch.cat([means, batch["present"].any(-1)], 1)


torch.manual_seed(0)
network = torch.nn.Linear(2 * len(train.channels), len(tracegen.L1))
optimiser = torch.optim.Adam(network.parameters(), 0.1)
batches = [(features(batch), batch["trace_l1"]) for batch in DataLoader(train, batch_size=64, shuffle=True)]
for _ in range(100):
    for inputs, labels in batches:
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(inputs), labels, ignore_index=-1).backward()
        optimiser.step()

batch = next(iter(DataLoader(val, batch_size=len(val))))
right = (network(features(batch)).argmax(1) == batch["trace_l1"])[batch["trace_l1"] >= 0]
print(f"L1 accuracy on {len(right)} {corpus.source} validation traces: {right.float().mean():.3f}")
