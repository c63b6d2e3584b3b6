"""The Lightning module: loss, optimiser and validation score."""

import math
from collections.abc import Sequence

import lightning as L
import numpy as np
import torch
from torch import Tensor
from torchmetrics import MeanMetric
from torchmetrics.classification import MulticlassConfusionMatrix

from tracegen.classify.batches import Batch
from tracegen.classify.hierarchy import decide, l1_probabilities
from tracegen.classify.network import Network
from tracegen.classify.scores import Confusion
from tracegen.classify.settings import FitSettings
from tracegen.labels.taxonomy import L1, L2

_WARM_UP_STEPS = 20
_TIE_BREAK = 0.01
"""How much validation loss counts beside macro-F1, which is coarse on a small corpus."""


def class_weights(counts: Sequence[int], balance: float) -> Tensor:
    """Weights whose mean over the training steps is 1. A class with a handful of steps is not inflated."""
    n = np.array(counts, float)
    weights = (n + 1e-3 * n.sum() + 1) ** -balance
    return torch.tensor(weights * max(n.sum(), 1) / max(weights @ n, 1e-9) if n.any() else weights).float()


def masked_loss(probabilities: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
    """Weighted cross-entropy over the steps whose class is known."""
    index = truth.clamp(min=0)
    weight = weights[index] * (truth >= 0)
    likelihood = probabilities.gather(-1, index.unsqueeze(-1)).squeeze(-1)
    return -(weight * (likelihood + 1e-12).log()).sum() / (truth >= 0).sum().clamp(min=1)


class Learner(L.LightningModule):
    l1_weights: Tensor
    l2_weights: Tensor

    def __init__(self, network: Network, fit: FitSettings, l1_counts: Sequence[int], l2_counts: Sequence[int]) -> None:
        super().__init__()
        self.network, self.fit = network, fit
        self.register_buffer("l1_weights", class_weights(l1_counts, fit.balance), persistent=False)
        self.register_buffer("l2_weights", class_weights(l2_counts, fit.balance), persistent=False)
        self.val_l1 = MulticlassConfusionMatrix(len(L1), ignore_index=-1, validate_args=False)
        self.val_l2 = MulticlassConfusionMatrix(len(L2), ignore_index=-1, validate_args=False)
        self.val_loss = MeanMetric()
        self.validation: dict[str, float] = {}

    def loss(self, probabilities: Tensor, batch: Batch) -> Tensor:
        """A step that has only an L1 label teaches through the sum of that class's children."""
        l1 = masked_loss(l1_probabilities(probabilities), batch.l1, self.l1_weights)
        return l1 + self.fit.l2_weight * masked_loss(probabilities, batch.l2, self.l2_weights)

    def training_step(self, batch: Batch, index: int) -> Tensor:
        # The rate is a function of progress, with no state, so a resume with more epochs stretches it.
        done = (self.current_epoch + index / self.trainer.num_training_batches) / (self.trainer.max_epochs or 1)
        factor = min(1, (self.global_step + 1) / _WARM_UP_STEPS) * (1 + math.cos(math.pi * done)) / 2
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.fit.learning_rate * factor
        return self.loss(self.network(batch.values, batch.weight).float().softmax(-1), batch)

    def validation_step(self, batch: Batch) -> None:
        probabilities = self.network(batch.values, batch.weight).float().softmax(-1)
        l1, l2 = decide(probabilities)
        self.val_l1.update(l1, batch.l1)
        self.val_l2.update(l2, batch.l2)
        self.val_loss.update(self.loss(probabilities, batch), (batch.l1 >= 0).sum())

    def on_validation_epoch_end(self) -> None:
        l1, l2 = (Confusion(metric.compute().cpu().numpy()) for metric in (self.val_l1, self.val_l2))
        loss = float(self.val_loss.compute().nan_to_num())
        target = l2 if self.fit.target == "l2" and l2.counts.any() else l1
        self.validation = {
            "score": (target.macro_f1 or 0) - _TIE_BREAK * loss,
            "loss": loss,
            "l1_macro_f1": l1.macro_f1 or 0,
            "l2_macro_f1": l2.macro_f1 or 0,
            "steps": int(l1.counts.sum()),
        }
        for metric in (self.val_l1, self.val_l2, self.val_loss):
            metric.reset()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.fit.learning_rate, weight_decay=self.fit.weight_decay)
