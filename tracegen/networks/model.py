"""A trained model, ready to label traces."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, overload

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.utils.data import Dataset

from tracegen.networks.architectures.registry import ARCHITECTURES
from tracegen.networks.batches import Batch, collate, row_probabilities, time_per_row
from tracegen.networks.checkpoint import BEST, read_checkpoint
from tracegen.networks.given import Given, traces_of
from tracegen.networks.meta import ModelMeta
from tracegen.networks.network import Network
from tracegen.networks.predictions import MANY_BATCHES, Prediction, Result, in_batches, on_threads, predictions_of
from tracegen.system.errors import InputError
from tracegen.traces.steps import Steps

_STEPS_PER_BATCH = {"launches": 8192, "bins": 12288}
"""Most bins are merged before the network reads them, so a batch can hold more."""


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep each of PyTorch's operations on one core."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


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

    @overload
    def predict(self, traces: Dataset | Sequence[Any]) -> list[Prediction]: ...

    @overload
    def predict(self, traces: Given) -> Any: ...

    def predict(self, traces: Given) -> Prediction | list[Prediction]:
        """The classes of a trace and of its steps, or a list of those for several traces, each judged by itself.

        A trace is an item of a data set, an opened tensor_input.npz, or an array [channels, steps] with NaN for what
        is missing. Several are a data set, a batch of items or arrays, or a list.
        """
        steps = traces_of(traces, self.meta)
        if isinstance(steps, Steps):
            return self._predict([steps])[0]
        return [prediction for some in self._over_batches(self._predict, steps) for prediction in some]

    def embed(self, traces: Given) -> NDArray[np.float32]:
        """A vector per trace, as [traces, members * width]: the mean of the encoder's output, weighted by time.

        It takes what `predict` takes, and gives a single trace a single vector.
        """
        steps = traces_of(traces, self.meta)
        if isinstance(steps, Steps):
            return self._embed([steps])[0].numpy()
        none = torch.zeros(0, self.network.head.weight.shape[:2].numel())
        return torch.cat([none, *self._over_batches(self._embed, steps)]).numpy()

    @torch.inference_mode()
    def _predict(self, traces: Sequence[Steps]) -> list[Prediction]:
        batch = collate(traces, self.meta)
        return predictions_of(self.meta, traces, batch, row_probabilities(self.network, self._on_device(batch)).cpu())

    @torch.inference_mode()
    def _embed(self, traces: Sequence[Steps]) -> torch.Tensor:
        batch = collate(traces, self.meta)
        rows = self.network.encode(*self._on_device(batch)[:2]).float().cpu().transpose(0, 1).flatten(1)
        time = time_per_row(batch)
        share = time / torch.bincount(batch.trace, time)[batch.trace]
        return rows.new_zeros(len(traces), rows.shape[1]).index_add_(0, batch.trace, rows * share[:, None])

    def _over_batches(self, work: Callable[[Sequence[Steps]], Result], traces: Sequence[Steps]) -> list[Result]:
        """A user's own architecture may keep state between calls, so it gets one batch at a time."""
        batches, threads = in_batches(traces, _STEPS_PER_BATCH[self.meta.steps]), torch.get_num_threads()
        is_ours = self.meta.architecture.name in ARCHITECTURES
        if len(batches) < MANY_BATCHES or threads == 1 or not (is_ours and self.network.mean.is_cpu):
            return list(map(work, batches))
        with one_thread():
            return on_threads(work, batches, threads)

    def _on_device(self, batch: Batch) -> Batch:
        return Batch(*(tensor.to(self.network.mean.device) for tensor in batch))
