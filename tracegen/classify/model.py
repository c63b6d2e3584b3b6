"""A trained model, ready to label traces."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from tracegen.classify.batches import collate
from tracegen.classify.checkpoint import ModelMeta, read_checkpoint
from tracegen.classify.hierarchy import decide, l1_probabilities, trace_probabilities
from tracegen.classify.network import Network
from tracegen.errors import InputError
from tracegen.traces.recording import Ints
from tracegen.traces.steps import Steps

_BATCH = 16


@dataclass(frozen=True)
class Answers:
    """Classes with their probabilities, for each step or for a whole trace."""

    l1: Ints
    l2: Ints
    l1_confidence: NDArray[np.float32]
    l2_confidence: NDArray[np.float32]

    @classmethod
    def from_probabilities(cls, l2: torch.Tensor) -> "Answers":
        best_l1, best_l2 = decide(l2)
        confidence = l1_probabilities(l2).amax(-1).clamp(max=1), l2.gather(-1, best_l2[..., None])[..., 0]
        return cls(*(tensor.numpy() for tensor in (best_l1, best_l2, *confidence)))


@dataclass(frozen=True)
class Prediction:
    steps: Answers
    trace: Answers


@dataclass(frozen=True)
class Model:
    meta: ModelMeta
    network: Network

    @classmethod
    def load(cls, path: Path) -> "Model":
        meta, weights = read_checkpoint(path)
        network = Network(meta.architecture, meta.scaling)
        try:
            network.load_state_dict(weights)
        except RuntimeError:
            raise InputError(f"{path}: its weights do not fit its architecture; train it again") from None
        return cls(meta, network.eval())

    @torch.inference_mode()
    def predict(self, traces: Sequence[Steps]) -> list[Prediction]:
        predictions = []
        for first in range(0, len(traces), _BATCH):
            chunk = traces[first : first + _BATCH]
            batch = collate(chunk)
            steps = self.network(batch.values, batch.weight).softmax(-1)
            wholes = trace_probabilities(steps, batch.weight)
            predictions += [
                Prediction(Answers.from_probabilities(own[: len(trace)]), Answers.from_probabilities(whole))
                for trace, own, whole in zip(chunk, steps, wholes, strict=True)
            ]
        return predictions
