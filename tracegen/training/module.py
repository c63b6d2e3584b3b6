"""The Lightning modules: one for the loss, optimiser and validation score, and one for the batches."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import lightning as L
import numpy as np
import torch
from torch import Tensor
from torchmetrics import MeanMetric
from torchmetrics.classification import MulticlassConfusionMatrix

from tracegen.evaluation.confusion import Confusion
from tracegen.labels.taxonomy import L1, L2, LEVELS
from tracegen.networks.batches import Batch, collate, row_probabilities
from tracegen.networks.meta import ModelMeta
from tracegen.networks.network import Network
from tracegen.networks.predictions import decide, l1_probabilities
from tracegen.traces.labelling import CODE_L1, CODE_L2, N_CODES
from tracegen.traces.steps import Steps
from tracegen.training.crops import Crops
from tracegen.training.settings import FitSettings

_TRACES_PER_BATCH = 32
_WARM_UP_STEPS = 20
_TIE_BREAK = 0.01
"""How much validation loss counts beside macro-F1, which is coarse on a small corpus."""


def judged_level(target: str, scored: Collection[str]) -> str | None:
    """The level whose macro-F1 chooses the best epoch: `target` if it is among the `scored`, or else the other."""
    return target if target in scored else next(iter(scored), None)


def epoch_score(validation: Mapping[str, float], target: str) -> float:
    """What the best epoch has most of: the macro-F1 at the `judged_level`, if there is one, less a little loss."""
    scores = {level: validation[key] for level in LEVELS if (key := f"{level}_macro_f1") in validation}
    level = judged_level(target, scores)
    return (scores[level] if level else 0) - _TIE_BREAK * validation["loss"]


class Learner(L.LightningModule):
    """Trains a `Network` with AdamW, a short warm-up and a cosine schedule."""

    levels: Tensor

    def __init__(self, network: Network, fit: FitSettings) -> None:
        super().__init__()
        self.network, self.fit = network, fit
        self.register_buffer("levels", torch.stack([torch.tensor(CODE_L1), torch.tensor(CODE_L2)]), persistent=False)
        self.val_l1 = MulticlassConfusionMatrix(len(L1), ignore_index=-1, validate_args=False)
        self.val_l2 = MulticlassConfusionMatrix(len(L2), ignore_index=-1, validate_args=False)
        self.val_loss = MeanMetric(nan_strategy="disable")
        self.train_loss = MeanMetric(nan_strategy="disable")
        self.validation: dict[str, float] = {}

    def losses(self, probabilities: Tensor, batch: Batch) -> Tensor:
        """Each step's cross-entropy at the levels where its class is known.

        A step that has only an L1 label teaches through the sum of that class's children.
        """
        levels = zip((l1_probabilities(probabilities), probabilities), self.levels[:, batch.codes], strict=True)
        l1, l2 = (-(level[..., batch.row, truth] + 1e-9).log() * (truth >= 0) for level, truth in levels)
        return l1 + self.fit.l2_weight * l2

    def training_step(self, batch: Batch, index: int) -> Tensor:
        """Set the learning rate, and return the batch's weighted loss."""
        # The schedule has no state and follows the progress alone, so a resume with more epochs stretches it.
        done = (self.current_epoch + index / self.trainer.num_training_batches) / (self.trainer.max_epochs or 1)
        factor = min(1, (self.global_step + 1) / _WARM_UP_STEPS) * (1 + math.cos(math.pi * done)) / 2
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.fit.learning_rate * factor
        losses = self.losses(self.network(batch.values, batch.trace).float().softmax(-1), batch)
        self.train_loss.update(losses.detach().mean(0), batch.weight)
        # The square root keeps the gradient's norm the same for any number of members.
        return (losses * batch.weight).sum() / (batch.weight.sum() * len(losses) ** 0.5)

    def validation_step(self, batch: Batch) -> None:
        """Add the batch's steps to the confusion matrices and the loss."""
        probabilities = row_probabilities(self.network, batch)
        truths = self.levels[:, batch.codes]
        for metric, answers, truth in zip((self.val_l1, self.val_l2), decide(probabilities), truths, strict=False):
            metric.update(answers[batch.row], truth)
        self.val_loss.update(self.losses(probabilities, batch), truths[0] >= 0)

    def on_validation_epoch_end(self) -> None:
        """Work out the scores over all processes. Callbacks can monitor them as `val_loss`, `val_score` and so on."""
        l1, l2 = (Confusion(metric.compute().cpu().numpy()) for metric in (self.val_l1, self.val_l2))
        loss = float(self.val_loss.compute())
        scores = {"l1_macro_f1": l1.macro_f1, "l2_macro_f1": l2.macro_f1}
        known = {"loss": loss} | {name: value for name, value in scores.items() if value is not None}
        self.validation = {"score": epoch_score(known, self.fit.target), **known, "steps": int(l1.counts.sum())}
        for metric in (self.val_l1, self.val_l2, self.val_loss):
            metric.reset()
        self.log_dict(self._logged_validation(), logger=False, sync_dist=True)

    @property
    def epoch_is_whole(self) -> bool:
        """Whether the latest batch was its epoch's last. Lightning also ends an epoch that a limit cuts short."""
        return self.trainer.is_last_batch

    def finish_epoch(self) -> dict[str, float]:
        """The values to log for the epoch that just ended. Every process has to call it."""
        row = {"train_loss": float(self.train_loss.compute())}
        row["learning_rate"] = self.trainer.optimizers[0].param_groups[0]["lr"]
        self.train_loss.reset()
        self.log_dict(row, logger=False, sync_dist=True)
        return row | self._logged_validation()

    def _logged_validation(self) -> dict[str, float]:
        return {f"val_{name}": float(value) for name, value in self.validation.items() if name != "steps"}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """AdamW over all weights. `training_step` sets its learning rate."""
        return torch.optim.AdamW(
            self.parameters(), self.fit.learning_rate, weight_decay=self.fit.weight_decay, foreach=True
        )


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

    def __init__(self, crops: Crops, val: Sequence[Steps], meta: ModelMeta, seed: int) -> None:
        super().__init__()
        self.crops, self.val, self.meta, self.seed = crops, val, meta, seed
        self._val_batches: list[Batch] = []

    def batch_counts(self, processes: int) -> tuple[int, int]:
        """How many training and validation batches an epoch has in each of so many processes."""
        train = max(self.crops.per_epoch // (self.crops.fit.batch_size * processes), 1)
        return train, math.ceil(len(self.val) / (_TRACES_PER_BATCH * processes))

    def train_dataloader(self) -> _Loader:
        """This process's share of the epoch's crops."""
        assert self.trainer is not None
        length = self.batch_counts(self.trainer.world_size)[0]
        seed = (self.seed, self.trainer.current_epoch, self.trainer.global_rank)
        return _Loader(lambda: self.crops.batches(length, np.random.default_rng(seed)), length)

    def val_dataloader(self) -> _Loader:
        """Each trace goes to one process. Blank traces even out the number of batches."""
        assert self.trainer is not None
        if not self._val_batches and self.val:
            world, blank = self.trainer.world_size, replace(self.val[0][:1], codes=np.array([N_CODES - 1]))
            shard = [*self.val, *[blank] * (-len(self.val) % world)][self.trainer.global_rank :: world]
            starts = range(0, len(shard), _TRACES_PER_BATCH)
            self._val_batches = [collate(shard[i : i + _TRACES_PER_BATCH], self.meta) for i in starts]
        return _Loader(lambda: iter(self._val_batches), len(self._val_batches))
