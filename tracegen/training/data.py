"""The Lightning data module."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import lightning as L
import numpy as np

from tracegen.networks.batches import Batch, collate
from tracegen.traces.labelling import N_CODES
from tracegen.traces.steps import Steps
from tracegen.training.crops import Crops

_TRACES_PER_BATCH = 32


@dataclass(frozen=True)
class _Loader:
    """Lightning would take a bare list for several loaders, and needs a length for its schedule."""

    batches: Callable[[], Iterator[Batch]]
    length: int

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Batch]:
        return self.batches()


class Traces(L.LightningDataModule):
    """Crops for training, and whole traces for validation.

    An epoch's crops depend only on the seed, the epoch and the process, so a resumed run sees the same ones.
    """

    def __init__(self, crops: Crops, val: Sequence[Steps], by_kernel: bool, seed: int) -> None:
        super().__init__()
        self.crops, self.val, self.by_kernel, self.seed = crops, val, by_kernel, seed
        self._val_batches: list[Batch] = []

    def train_dataloader(self) -> _Loader:
        """This process's share of the epoch's crops."""
        assert self.trainer is not None
        fit, trainer = self.crops.fit, self.trainer
        length = max(self.crops.per_epoch // (fit.batch_size * trainer.world_size), 1)
        seed = (self.seed, trainer.current_epoch, trainer.global_rank)
        return _Loader(lambda: self.crops.batches(length, np.random.default_rng(seed)), length)

    def val_dataloader(self) -> _Loader:
        """Each trace goes to one process. Blank traces even out the number of batches."""
        assert self.trainer is not None
        if not self._val_batches and self.val:
            world, blank = self.trainer.world_size, replace(self.val[0][:1], codes=np.array([N_CODES - 1]))
            own = [*self.val, *[blank] * (-len(self.val) % world)][self.trainer.global_rank :: world]
            starts = range(0, len(own), _TRACES_PER_BATCH)
            self._val_batches = [collate(own[i : i + _TRACES_PER_BATCH], self.by_kernel) for i in starts]
        return _Loader(lambda: iter(self._val_batches), len(self._val_batches))
