"""Traces as the network reads them. Idle steps are dropped, similar neighbours merge into rows, and the rows of
several traces lie end to end.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracegen.networks.arrays import Array, converted, library_of
from tracegen.networks.features import KERNEL
from tracegen.traces.channels import REGISTRY, Scale, sets_in
from tracegen.traces.recording import Ints
from tracegen.traces.steps import Steps

if TYPE_CHECKING:
    from torch import Tensor

    from tracegen.networks.meta import ModelMeta

_EQUAL = 1e-5
_COUNTER_SLACK, _SAMPLED_SLACK = 0.1, 0.5
_SMALL = 0.01
"""A smaller value gets the slack of this one."""
_OWN_SHARE = 0.4
"""How much of a launch's answer is its own; the rest is the mean over its kernel's launches in the trace."""


class Batch(NamedTuple, Generic[Array]):
    """The rows of several traces, and the steps that were merged into them."""

    values: Array
    """[rows, channels]"""
    trace: Array
    """Trace id per row."""
    kernel: Array
    """Kernel id per row. Predictions are averaged over rows with the same id. Empty where kernels are unknown."""
    row: Array
    """Row index per step."""
    weight: Array
    """Weight per step."""
    codes: Array
    """Label code per step; see `tracegen.traces.labelling`."""


def slack_for(traces: Sequence[Steps], channel_set: str) -> tuple[float, ...]:
    """For each channel, the share by which neighbouring bins of these traces may differ and still be one row.

    A channel that is sampled over time swings while one kernel runs, so it gets more if others tell kernels apart.
    """
    sets = [REGISTRY[name] for name in sets_in(channel_set)]
    counted = np.array([channels.scale is Scale.FRACTIONS for channels in sets for _ in channels.names])
    sampled = np.array([name in channels.sampled for channels in sets for name in channels.names])
    others_tell = not any(np.isnan(trace.values[~sampled]).all() for trace in traces)
    return tuple(np.where(sampled & others_tell, _SAMPLED_SLACK, _COUNTER_SLACK * counted).tolist())


def condense(traces: Sequence[Steps], slack: Sequence[float] = ()) -> tuple[NDArray[np.float32], Ints, Ints]:
    """Merge the traces' steps into rows [rows, channels], and give each row's trace id and each step's row.

    Equal neighbours merge. With `slack`, similar ones do, into their mean. An idle step gets the row before it, or the
    first of its trace.
    """
    weight = np.concatenate([steps.weight if steps.weight.any() else np.ones(len(steps), "f4") for steps in traces])
    trace, busy = np.repeat(np.arange(len(traces)), list(map(len, traces))), np.flatnonzero(weight > 0)
    # The channels stay the first axis in memory, along which NumPy compares and sums many times faster.
    values, allowed = np.hstack([steps.values for steps in traces]).take(busy, 1), np.float32(_EQUAL)
    if slack:
        allowed += np.array(slack, "f4")[:, None] * (np.maximum(values[:, 1:], values[:, :-1]).clip(min=_SMALL))
    opens = np.diff(trace[busy], prepend=-1) > 0
    opens[1:] |= ((np.abs(np.diff(values)) > allowed) | np.diff(np.isnan(values))).any(0)
    first = np.flatnonzero(opens)
    if len(first) < len(busy):
        time = weight[busy]
        values = np.add.reduceat(values * time, first, 1) / np.add.reduceat(time, first) if slack else values[:, first]
    of_row, row = trace[busy[first]], np.bincount(busy[first], minlength=len(trace)).cumsum() - 1
    return values.T, of_row, np.maximum(row, np.searchsorted(of_row, np.arange(len(traces)))[trace])


def distinct(rows: NDArray[np.floating]) -> Ints:
    """An id per row, which is the same for equal rows."""
    packed = np.ascontiguousarray(np.nan_to_num(rows, nan=-1))
    return np.unique(packed.view(f"V{packed.itemsize * packed.shape[1]}").ravel(), return_inverse=True)[1]


def collate(traces: Sequence[Steps], meta: "ModelMeta") -> "Batch[Tensor]":
    """What `collate_arrays` gives, as tensors."""
    import torch

    return Batch(*map(torch.from_numpy, collate_arrays(traces, meta)))


def collate_arrays(traces: Sequence[Steps], meta: "ModelMeta") -> Batch[NDArray[Any]]:
    """The traces as that model reads them: without the channels that it leaves out, condensed, and end to end."""
    values, trace, row = condense(meta.as_read(traces), meta.slack)
    kernel = np.zeros(0, np.int64)
    if meta.by_kernel:
        unknown = np.isnan(values[:, KERNEL]).any(1)
        kernel = distinct(np.column_stack([trace, values[:, KERNEL], np.where(unknown, np.arange(len(trace)), -1)]))
    weight, codes = np.concatenate([t.weight for t in traces]), np.concatenate([t.codes for t in traces])
    return Batch(values, trace, kernel, row, weight, codes)


def weighted_means(probabilities: Array, index: Array, weight: Array) -> Array:
    """The weighted mean of the rows of probabilities that share each value of `index`."""
    xp, shape = library_of(probabilities), (int(index.max()) + 1, probabilities.shape[1])
    zeros = xp.zeros(shape, dtype=probabilities.dtype, device=probabilities.device)
    totals = xp.index_add(zeros, 0, index, probabilities * weight[:, None])
    return totals / totals.sum(1)[:, None]


def row_probabilities(network: Callable[[Array, Array], Array], batch: Batch[Array]) -> Array:
    """L2 probabilities [rows, 73]: the mean over the members, blended with the mean over each kernel's rows."""
    xp = library_of(batch.values)
    members = xp.softmax(converted(network(batch.values, batch.trace), xp.float32), -1)
    per_row = members.mean(0) if len(members) > 1 else members[0]
    if not len(batch.kernel):
        return per_row
    per_kernel = weighted_means(per_row, batch.kernel, xp.ones_like(per_row[:, 0]))
    return xp.lerp(per_kernel[batch.kernel], per_row, _OWN_SHARE)


def time_per_row(batch: Batch[Array]) -> Array:
    """The summed weight of the steps that were merged into each row. It is never zero."""
    return library_of(batch.row).bincount(batch.row, batch.weight + 1e-9)


def windows_of(trace: Array, reach: int, stride: int = 0) -> tuple[Array, Array, Array]:
    """Each window's first row and length, and for each row the window in which it is nearest to the middle.

    A trace of up to `2 * reach + 1` rows is one window. In a longer one, a window starts every `stride` rows, and
    by default they overlap by about half.
    """
    xp, stride = library_of(trace), stride or reach + 1
    rows = xp.bincount(trace)
    spare = (rows - 2 * reach - 1).clip(min=0)
    start, counts = rows.cumsum(0) - rows, ((spare + stride - 1) // stride + 1) * (rows > 0)
    windows, ends = xp.arange(int(counts.sum()), device=trace.device), counts.cumsum(0)
    owner = xp.searchsorted(ends, windows, side="right")
    first = start[owner] + xp.minimum((windows - (ends - counts)[owner]) * stride, spare[owner])
    within = xp.arange(len(trace), device=trace.device) - (start + reach - stride // 2)[trace]
    nearest = xp.minimum(within.clip(min=0) // stride + (ends - counts)[trace], (ends - 1)[trace])
    return first, (rows - spare)[owner], nearest
