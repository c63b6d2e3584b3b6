"""The Lightning data module."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import lightning as L
import numpy as np

from tracegen.classify.batches import Batch, collate
from tracegen.classify.crops import Crops
from tracegen.traces.labelling import N_CODES
from tracegen.traces.steps import Steps

_TRACES_PER_BATCH = 32
_CROPS_PER_TRACE = 8


@dataclass(frozen=True)
class _Epoch:
    crops: Crops
    length: int
    seed: tuple[int, ...]

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Batch]:
        return self.crops.batches(self.length, np.random.default_rng(self.seed))


class Traces(L.LightningDataModule):
    """An epoch's crops depend on the seed, the epoch and the process alone, so a resumed run sees the same ones."""

    def __init__(self, crops: Crops, val: Sequence[Steps], by_kernel: bool, seed: int) -> None:
        super().__init__()
        self.crops, self.val, self.by_kernel, self.seed = crops, val, by_kernel, seed
        self._val_batches: list[Batch] = []

    def train_dataloader(self) -> _Epoch:
        assert self.trainer is not None
        fit, trainer = self.crops.fit, self.trainer
        count = max(_CROPS_PER_TRACE * int(self.crops.trace[-1] + 1), fit.min_crops)
        length = max(count // (fit.batch_size * trainer.world_size), 1)
        return _Epoch(self.crops, length, (self.seed, trainer.current_epoch, trainer.global_rank))

    def val_dataloader(self) -> "_Fixed":
        """Each trace goes to one process. Blank traces even out the number of batches."""
        assert self.trainer is not None
        if not self._val_batches and self.val:
            world, blank = self.trainer.world_size, replace(self.val[0][:1], codes=np.array([N_CODES - 1]))
            own = [*self.val, *[blank] * (-len(self.val) % world)][self.trainer.global_rank :: world]
            starts = range(0, len(own), _TRACES_PER_BATCH)
            self._val_batches = [collate(own[i : i + _TRACES_PER_BATCH], self.by_kernel) for i in starts]
        return _Fixed(self._val_batches)


@dataclass(frozen=True)
class _Fixed:
    """Lightning would take a bare list for several loaders."""

    batches: list[Batch]

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.batches)
