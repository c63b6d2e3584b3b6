"""Traces as a PyTorch data set."""

import operator
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, Subset

from tracegen.corpus.index import Entry, load_steps
from tracegen.system.errors import InputError
from tracegen.traces.channels import channel_names
from tracegen.traces.steps import StepKind, Steps


class TraceDataset(Dataset[dict[str, Tensor]]):
    """Traces that are read from disk one at a time, and padded to one length so that a `DataLoader` can batch them.

    An item is a dict of tensors:

    - `values` [channels, steps]: each channel's mean over the step's busy time, with 0 wherever `present` is False.
    - `present` [channels, steps]: False where there is no value: an unmeasured channel, most idle bins, the padding.
    - `weight` [steps]: the busy share of a bin, or the nanoseconds of a launch; 0 for the padding.
    - `l1`, `l2` [steps]: each step's class, as an index into `tracegen.L1` or `tracegen.L2`; -1 where it has none.
    - `trace_l1`, `trace_l2`: the class that takes most of the trace's time, or -1.
    """

    def __init__(self, entries: Sequence[Entry], channel_set: str, steps: StepKind, length: int) -> None:
        self.entries, self.channel_set, self.steps, self.length = entries, channel_set, steps, length

    def __repr__(self) -> str:
        return (
            f"<TraceDataset: {len(self):,} {self.entries[0].source} traces, "
            f"{len(self.channels)} `{self.channel_set}` channels by {self.length} {self.steps}>"
        )

    @property
    def channels(self) -> tuple[str, ...]:
        """The name of each row of `values`."""
        return channel_names(self.channel_set)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        trace = self.entries[operator.index(index)].load(self.channel_set, self.steps)

        def padded(array: np.ndarray, value: float) -> Tensor:
            widths = [(0, 0)] * (array.ndim - 1) + [(0, self.length - len(trace))]
            return torch.from_numpy(np.pad(array, widths, constant_values=value))

        values, label = padded(trace.values, np.nan), trace.label
        return {
            "values": values.nan_to_num(),
            "present": ~values.isnan(),
            "weight": padded(trace.weight, 0),
            "l1": padded(trace.l1, -1).long(),
            "l2": padded(trace.l2, -1).long(),
            "trace_l1": torch.tensor(label.l1),
            "trace_l2": torch.tensor(label.l2),
        }


def steps_of(dataset: Dataset, channel_set: str, steps: StepKind) -> list[Steps]:
    """The traces of a `TraceDataset`, or of a `Subset` of one, as a model with those channels and steps reads them."""
    return load_steps(_entries(dataset), channel_set, steps)


def _entries(dataset: Dataset) -> Sequence[Entry]:
    if isinstance(dataset, Subset):
        entries = _entries(dataset.dataset)
        return [entries[index] for index in dataset.indices]
    if not isinstance(dataset, TraceDataset):
        raise InputError(f"a model cannot read a {type(dataset).__name__}; give it corpus.dataset(PART)")
    return dataset.entries
