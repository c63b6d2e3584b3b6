"""Traces as padded batches, and the Lightning data module that serves them."""

from collections.abc import Sequence
from typing import NamedTuple

import lightning as L
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from tracegen.classify.network import Scaling
from tracegen.classify.settings import FitSettings
from tracegen.traces.steps import Steps


class Batch(NamedTuple):
    values: Tensor
    weight: Tensor
    """-1 where a trace is padded."""
    l1: Tensor
    l2: Tensor


def collate(traces: Sequence[Steps]) -> Batch:
    length = max(1, *map(len, traces))
    values = np.full((len(traces), len(traces[0].values), length), np.nan, np.float32)
    weight = np.full((len(traces), length), -1, np.float32)
    l1, l2 = np.full((2, len(traces), length), -1)
    for i, trace in enumerate(traces):
        n = len(trace)
        values[i, :, :n], weight[i, :n], l1[i, :n], l2[i, :n] = trace.values, trace.weight, trace.l1, trace.l2
    return Batch(*map(torch.from_numpy, (values, weight, l1, l2)))


def measure_scaling(traces: Sequence[Steps]) -> Scaling:
    count, total, squares = np.zeros((3, len(traces[0].values)))
    for trace in traces:
        values = trace.values.astype(float)
        count += np.isfinite(values).sum(1)
        total += np.nansum(values, 1)
        squares += np.nansum(values**2, 1)
    mean = total / np.maximum(count, 1)
    std = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
    return Scaling(tuple(mean.tolist()), tuple(np.where(std > 1e-6, std, 1).tolist()))


class Traces(L.LightningDataModule):
    """An epoch's crops depend on the seed and the epoch alone, so a resumed run sees the same ones."""

    def __init__(self, train: Sequence[Steps], val: Sequence[Steps], fit: FitSettings, seed: int) -> None:
        super().__init__()
        self.train = [trace for trace in train if (trace.l1 >= 0).any()]
        self.val, self.fit, self.seed = val, fit, seed

    def train_dataloader(self) -> DataLoader[Steps]:
        assert self.trainer is not None
        rng = np.random.default_rng([self.seed, self.trainer.current_epoch, self.trainer.global_rank])
        count = max(len(self.train), self.fit.min_crops) // self.trainer.world_size
        order = np.resize(rng.permutation(len(self.train)), count)
        return self._loader([self._crop(self.train[i], rng) for i in order])

    def val_dataloader(self) -> DataLoader[Steps]:
        return self._loader(self.val)

    def _crop(self, trace: Steps, rng: np.random.Generator) -> Steps:
        centre = rng.choice(np.flatnonzero(trace.l1 >= 0))
        start = int(np.clip(centre - self.fit.crop // 2, 0, max(len(trace) - self.fit.crop, 0)))
        return trace[start : start + self.fit.crop]

    def _loader(self, traces: Sequence[Steps]) -> DataLoader[Steps]:
        return DataLoader(traces, self.fit.batch_size, collate_fn=collate)  # type: ignore[arg-type]
