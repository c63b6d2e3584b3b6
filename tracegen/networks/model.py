"""A trained model, ready to label traces."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.utils.data import Dataset

from tracegen.corpus.dataset import steps_of
from tracegen.networks.architectures.registry import ARCHITECTURES
from tracegen.networks.batches import Batch, collate, row_probabilities, time_per_row
from tracegen.networks.checkpoint import BEST, read_checkpoint
from tracegen.networks.meta import ModelMeta
from tracegen.networks.network import Network
from tracegen.networks.predictions import Prediction, in_batches, predictions_of
from tracegen.system.errors import InputError
from tracegen.traces.steps import Steps

_STEPS_PER_BATCH = {"launches": 8192, "bins": 32768}
"""Most bins are dropped or merged before the network reads them, so a batch can hold more."""


@dataclass(frozen=True)
class Model:
    """A trained network, with what its checkpoint says about it."""

    meta: ModelMeta
    network: Network
    path: Path | None = field(default=None, compare=False)
    """The checkpoint that it was loaded from."""

    def __repr__(self) -> str:
        meta, size = self.meta, sum(weights.numel() for weights in self.network.parameters())
        return (
            f"<Model: {meta.architecture.name}, {size:,} parameters, reads `{meta.channel_set}` channels in "
            f"{meta.steps}, trained on {len(meta.trained_on.traces):,} {meta.source} traces>"
        )

    @classmethod
    def load(cls, path: str | Path, architecture: str | type[nn.Module] | None = None) -> "Model":
        """Load a checkpoint, or the best one in a run's folder. `tracegen.load_model` explains `architecture`."""
        path = Path(path, BEST) if Path(path).is_dir() else Path(path)
        meta, weights = read_checkpoint(path)
        try:
            if architecture:
                meta = msgspec.structs.replace(meta, architecture=meta.architecture.with_class(architecture))
            # On the meta device, damaged settings allocate nothing. A user's class may not be able to start there.
            with torch.device("meta" if meta.architecture.name in ARCHITECTURES else "cpu"):
                shapes = Network(meta.architecture, meta.scaling, meta.channel_set).state_dict()
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if {k: v.shape for k, v in shapes.items()} != {k: getattr(v, "shape", None) for k, v in weights.items()}:
            raise InputError(f"{path}: its weights do not fit its architecture; train it again")
        network = Network(meta.architecture, meta.scaling, meta.channel_set)
        network.load_state_dict(weights)
        if not all(tensor.isfinite().all() for tensor in network.parameters()):
            raise InputError(f"{path}: its weights are not finite; train it again with a lower fit.learning_rate")
        return cls(meta, network.eval(), path)

    @torch.inference_mode()
    def predict(self, traces: Sequence[Steps] | Dataset) -> list[Prediction]:
        """The classes of each trace and of its steps. A trace's result does not depend on the others."""
        predictions = []
        for some, batch in self._batches(traces):
            rows = row_probabilities(self.network, self._on_device(batch)).cpu()
            predictions += predictions_of(self.meta, some, batch, rows)
        return predictions

    @torch.inference_mode()
    def embed(self, traces: Sequence[Steps] | Dataset) -> NDArray[np.float32]:
        """A vector per trace, as [traces, members * width]: the mean of the encoder's output, weighted by time."""
        vectors = [torch.zeros(0, self.network.head.weight.shape[:2].numel())]
        for _, batch in self._batches(traces):
            rows = self.network.encode(*self._on_device(batch)[:2]).float().cpu().transpose(0, 1).flatten(1)
            time = time_per_row(batch)
            share = time / torch.bincount(batch.trace, time)[batch.trace]
            sums = rows.new_zeros(int(batch.trace[-1]) + 1, rows.shape[1])
            vectors.append(sums.index_add_(0, batch.trace, rows * share[:, None]))
        return torch.cat(vectors).numpy()

    def _batches(self, traces: Sequence[Steps] | Dataset) -> Iterator[tuple[Sequence[Steps], Batch]]:
        """A data set is read with the model's own channels and kind of steps, whichever it was opened with."""
        steps = steps_of(traces, self.meta.channel_set, self.meta.steps) if isinstance(traces, Dataset) else traces
        if not isinstance(steps, Sequence | np.ndarray) or not all(isinstance(trace, Steps) for trace in steps):
            raise InputError(f"a model cannot read this {type(steps).__name__}; give it corpus.dataset(PART)")
        for some in in_batches(steps, _STEPS_PER_BATCH[self.meta.steps]):
            yield some, collate(self.meta.as_read(some), self.meta.by_kernel)

    def _on_device(self, batch: Batch) -> Batch:
        return Batch(*(tensor.to(self.network.mean.device) for tensor in batch))
