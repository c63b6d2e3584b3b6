"""A trained model, ready to label traces."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from tracegen.errors import InputError
from tracegen.networks.answers import Answers, Prediction
from tracegen.networks.batches import Batch, collate, row_probabilities, weighted_means
from tracegen.networks.checkpoint import ModelMeta, read_checkpoint
from tracegen.networks.hierarchy import decide
from tracegen.networks.network import Network
from tracegen.traces.steps import Steps

_STEPS_PER_BATCH = 8192


@dataclass(frozen=True)
class Model:
    meta: ModelMeta
    network: Network

    @classmethod
    def load(cls, path: Path) -> "Model":
        meta, weights = read_checkpoint(path)
        with torch.device("meta"):  # so that a damaged architecture allocates nothing
            shapes = Network(meta.architecture, meta.scaling, meta.channel_set).state_dict()
        if {k: v.shape for k, v in shapes.items()} != {k: getattr(v, "shape", None) for k, v in weights.items()}:
            raise InputError(f"{path}: its weights do not fit its architecture; train it again")
        network = Network(meta.architecture, meta.scaling, meta.channel_set)
        network.load_state_dict(weights)
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise InputError(f"{path}: its weights are not finite; train it again with a lower fit.learning_rate")
        return cls(meta, network.eval())

    def predict(self, traces: Sequence[Steps]) -> list[Prediction]:
        """A trace's result does not depend on the others."""
        size = max(_STEPS_PER_BATCH // max(map(len, traces), default=1), 1)
        return [one for first in range(0, len(traces), size) for one in self._predict(traces[first : first + size])]

    @torch.inference_mode()
    def _predict(self, traces: Sequence[Steps]) -> list[Prediction]:
        batch = collate(traces, self.meta.by_kernel)
        rows = row_probabilities(self.network, Batch(*(x.to(self.network.mean.device) for x in batch))).cpu()
        time = torch.bincount(batch.row, batch.weight + 1e-9)
        steps, wholes = self._answers(rows, "step"), self._answers(weighted_means(rows, batch.trace, time), "trace")
        row, spans = batch.row.numpy(), pairwise(np.cumsum([0, *map(len, traces)]))
        return [Prediction(steps[row[first:end]], wholes[i]) for i, (first, end) in enumerate(spans)]

    def _answers(self, probabilities: torch.Tensor, unit: str) -> Answers:
        l1, l2, coarse, fine = (tensor.numpy() for tensor in decide(probabilities))
        first, second = (self.meta.calibration[f"{unit}.{level}"] for level in ("l1", "l2"))
        coarse = first(coarse)
        fine = np.minimum(second(fine), coarse)
        return Answers(l1, l2, coarse, fine, (coarse >= first.threshold) * (1 + (fine >= second.threshold)))
