"""Traces as the network reads them. Idle steps are dropped, equal neighbours merge into rows, and the rows of
several traces lie end to end.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tracegen.networks.features import KERNEL
from tracegen.networks.network import Network
from tracegen.traces.recording import Ints
from tracegen.traces.steps import Steps

_EQUAL = 1e-5
_OWN_SHARE = 0.4
"""How much of a launch's answer is its own; the rest is the mean over its kernel's launches in the trace."""


class Batch(NamedTuple):
    """The rows of several traces, and the steps that were merged into them."""

    values: Tensor
    """[rows, channels]"""
    trace: Tensor
    """Trace id per row."""
    kernel: Tensor
    """Kernel id per row. Predictions are averaged over rows with the same id. Empty where kernels are unknown."""
    row: Tensor
    """Row index per step."""
    weight: Tensor
    """Weight per step."""
    codes: Tensor
    """Label code per step; see `tracegen.traces.labelling`."""


def condense(trace: Steps) -> tuple[NDArray[np.float32], Ints]:
    """Merge a trace's steps into rows [rows, channels], and give each step's row. An idle step gets the row before."""
    busy = trace.weight > 0 if trace.weight.any() else np.ones(len(trace), bool)
    values = trace.values.T[busy]
    known = np.where(np.isnan(values), np.float32(-1), values)
    starts = np.zeros(len(trace), bool)
    starts[busy] = np.concatenate([[True], (np.abs(known[1:] - known[:-1]) > _EQUAL).any(1)])
    return values[starts[busy]], np.maximum(starts.cumsum() - 1, 0)


def distinct(rows: NDArray[np.floating]) -> Ints:
    """An id per row, which is the same for equal rows."""
    packed = np.ascontiguousarray(np.nan_to_num(rows, nan=-1))
    return np.unique(packed.view(f"V{packed.itemsize * packed.shape[1]}").ravel(), return_inverse=True)[1]


def collate(traces: Sequence[Steps], by_kernel: bool) -> Batch:
    """Condense the traces and lay them end to end. With `by_kernel`, rows also get their kernel ids."""
    parts, rows = zip(*map(condense, traces), strict=True)
    lengths = np.array(list(map(len, parts)))
    values, trace = np.concatenate(parts), np.repeat(np.arange(len(parts)), lengths)
    kernel = np.zeros(0, np.int64)
    if by_kernel:
        unknown = np.isnan(values[:, KERNEL]).any(1)
        kernel = distinct(np.column_stack([trace, values[:, KERNEL], np.where(unknown, np.arange(len(trace)), -1)]))
    row = np.concatenate([own + first for own, first in zip(rows, lengths.cumsum() - lengths, strict=True)])
    weight, codes = np.concatenate([t.weight for t in traces]), np.concatenate([t.codes for t in traces])
    return Batch(*map(torch.from_numpy, (values, trace, kernel, row, weight, codes)))


def weighted_means(probabilities: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    """The weighted mean of the rows of probabilities that share each value of `index`."""
    totals = probabilities.new_zeros(int(index.max()) + 1, probabilities.shape[1])
    totals.index_add_(0, index, probabilities * weight[:, None])
    return totals / totals.sum(1, keepdim=True)


def row_probabilities(network: Network, batch: Batch) -> Tensor:
    """L2 probabilities [rows, 73]: the mean over the members, blended with the mean over each kernel's rows."""
    members = network(batch.values, batch.trace).float().softmax(-1)
    own = members.mean(0) if len(members) > 1 else members[0]
    if not len(batch.kernel):
        return own
    return torch.lerp(weighted_means(own, batch.kernel, own.new_ones(len(own)))[batch.kernel], own, _OWN_SHARE)
