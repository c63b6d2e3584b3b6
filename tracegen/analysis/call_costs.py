"""Gives a profile's operator calls their FLOPs and bytes, and holds them against their GPU's peaks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracegen.analysis.operator_calls import OperatorCalls, Signature, operator_calls
from tracegen.costs import kernel_names
from tracegen.costs.limits import Verdict, judge, least_ns
from tracegen.costs.operators import cost_of, data_bytes
from tracegen.costs.peaks import Peaks, peaks_of
from tracegen.costs.tensors import Cost
from tracegen.labels.call import Call
from tracegen.labels.names import COMMUNICATION
from tracegen.traces.launches import ROWS, Launches
from tracegen.traces.recording import Ints, Recording


class Gpu(NamedTuple):
    """A kind of GPU, by its name in the table of peaks, or else by its driver's."""

    name: str | None
    peaks: Peaks | None


class Work(NamedTuple):
    """Calls that have the same arguments, class, kind of kernels and kind of GPU."""

    call: Call
    partial: bool
    l1: str
    gpu: Gpu
    calls: int | None
    time_ns: int
    flops: int | None = None
    bytes: int | None = None
    precision: str | None = None
    least_ns: tuple[float, float] | None = None
    """How long their FLOPs, and their bytes, take at the peak rates."""
    verdict: Verdict = Verdict()


def costed_calls(launches: Launches) -> tuple[list[Gpu], list[Work]]:
    """The kinds of GPU that ran the launches, and the work of each set of equal calls."""
    gpus, gpu_id = gpu_kinds(launches.recording)
    return gpus, list(_work(launches, operator_calls(launches.recording), gpus, gpu_id))


def gpu_kinds(r: Recording) -> tuple[list[Gpu], Ints]:
    """The kinds of GPU that ran the launches, and each launch's index into them."""
    devices = np.unique(r.device)
    kinds: dict[tuple[str | None, bool], tuple[int, Gpu]] = {}
    index = []
    for described in map(r.gpu, devices.tolist()):
        peaks, named = peaks_of(described), described.get("name")
        name = peaks.name if peaks else str(named)[:80] if named else None
        index.append(kinds.setdefault((name, bool(peaks)), (len(kinds), Gpu(name, peaks)))[0])
    return [gpu for _, gpu in kinds.values()], np.array(index, np.int64)[np.searchsorted(devices, r.device)]


def _work(launches: Launches, calls: OperatorCalls, gpus: Sequence[Gpu], gpu_id: Ints) -> Iterator[Work]:
    """Sum up equal calls, so that a formula runs once for all of them. A call's class is its longest launch's."""
    if not len(calls.first):
        return
    r, rows, first = launches.recording, calls.launches, calls.first
    duration = r.duration_ns[rows]
    l1 = np.maximum.reduceat(np.minimum(duration, 2**50) * len(ROWS) + launches.shown[rows], first) % len(ROWS)
    columns = (calls.signature, _traits(r, calls), l1, gpu_id[rows[first]], calls.counted, calls.whole)
    sizes = (len(calls.signatures), 1 << kernel_names.TRAIT_BITS, len(ROWS), len(gpus), 2, 2)
    keys, group, counts = np.unique(np.ravel_multi_index(columns, sizes), return_inverse=True, return_counts=True)
    time = np.bincount(group, np.add.reduceat(duration.astype(float), first))
    for index, bits, row, gpu, counted, whole, count, ns in zip(
        *(column.tolist() for column in (*np.unravel_index(keys, sizes), counts, time)), strict=True
    ):
        signature = calls.signatures[index]
        part = Work(signature.call, counted and not whole, ROWS[row], gpus[gpu], count if counted else None, round(ns))
        has_cost = whole and part.l1 != COMMUNICATION and not kernel_names.is_sparse(bits)
        yield _costed(part, count, signature, bits) if has_cost else part


def _costed(part: Work, count: int, signature: Signature, bits: int) -> Work:
    """Add the cost of `count` whole calls, unless their GPU cannot do that much in their time."""
    width, peaks = kernel_names.list_width(bits), part.gpu.peaks
    cost = cost_of(signature.call, signature.parent, width)
    flops, moved = (None if amount is None else amount * count for amount in cost[:2])
    if not peaks or cost == Cost():
        return part._replace(flops=flops, bytes=moved)
    precision = kernel_names.precision(cost.multiplies, bits, peaks.tflops) if cost.multiplies else None
    least = least_ns(Cost(flops, moved, cost.multiplies), peaks, precision)
    saves_flops = "convolution" in signature.call.name and kernel_names.saves_flops(bits)
    verdict = judge(least, part.time_ns, peaks, data_bytes(signature.call, cost, width), saves_flops)
    if not verdict.possible:
        return part._replace(verdict=verdict)
    has_share = moved is not None and (cost.multiplies is None or (flops is not None and precision))
    return part._replace(
        flops=flops, bytes=moved, precision=precision, least_ns=least if has_share else None, verdict=verdict
    )


def _traits(r: Recording, calls: OperatorCalls) -> Ints:
    """What the names of each call's kernels tell. Without shapes there is no use for it."""
    name_id, bits = r.name_id[calls.launches], np.zeros(len(r.names), np.int64)
    if any(signature.call.dims for signature in calls.signatures):
        used = np.flatnonzero(np.bincount(name_id))
        bits[used] = [kernel_names.traits(r.names[i]) for i in used]
    return np.bitwise_or.reduceat(bits[name_id], calls.first)
