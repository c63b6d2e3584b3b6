"""How well the GPU was used: achieved rates beside its peaks, and measured utilisation. See docs/predict.md."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from tracegen.analysis.operator_calls import OperatorCalls, operator_calls
from tracegen.costs import kernel_names
from tracegen.costs.operators import cost_of
from tracegen.costs.peaks import Peaks, peaks_of
from tracegen.costs.tensors import Cost, element_type
from tracegen.labels.call import Call
from tracegen.traces.channels import REGISTRY, sampled_metrics
from tracegen.traces.formulas import DRAM_THROUGHPUT, METRICS, THROUGHPUT, first_metric
from tracegen.traces.launches import ROWS, Launches
from tracegen.traces.recording import Floats, Ints, Recording

PARTIAL = "(part of each call)"
"""Ends the `shapes` of a row whose calls lack some of their kernels, or replay a CUDA graph."""

_ABOVE_PEAK = (
    "A rate above the peak is shown as it is. Data may come from the L2 cache, an expanded tensor is smaller than its "
    "recorded shape, Winograd and FFT convolutions save FLOPs, and many cards boost above their data sheet's clock."
)
_COUNTERS = {
    "SM throughput": (THROUGHPUT["sm"],),
    "Memory throughput": (THROUGHPUT["memory"],),
    "DRAM throughput": DRAM_THROUGHPUT,
    "DRAM read throughput": (METRICS["dram_read_pct"],),
    "DRAM write throughput": (METRICS["dram_write_pct"],),
    "Tensor cores active": (METRICS["tensor_pct"],),
    "SMs active": (METRICS["sm_pct"],),
    "Achieved occupancy": (THROUGHPUT["achieved_occupancy"],),
}
"""The names of each percentage in Nsight Compute. For each launch, the first that was collected counts."""
_SPELLINGS = REGISTRY["counters"].sampled
_SAMPLED = {
    "SMs active": _SPELLINGS["SMs Active [Throughput %]"],
    "SM issue slots used": ("SM Issue",),
    "Tensor cores active": _SPELLINGS["Tensor Active [Throughput %]"],
    "DRAM read throughput": _SPELLINGS["DRAM Read Bandwidth [Throughput %]"],
    "DRAM write throughput": _SPELLINGS["DRAM Write Bandwidth [Throughput %]"],
}
"""Their names in the versions of Nsight Systems."""


class Rates(TypedDict):
    """What some operator calls achieved together. None is unknown."""

    time_ns: int
    flops: int | None
    bytes: int | None
    tflops: float | None
    gb_per_s: float | None
    bound: str | None
    share_of_peak: float | None
    above_peak: bool


class ClassRates(Rates):
    """Those of the calls of one class."""

    l1: str


class Operator(ClassRates):
    """Those of the calls of one operator with the same shapes and element types."""

    operator: str
    shapes: str
    dtypes: str
    calls: int | None
    precision: str | None


class PeakRates(TypedDict):
    """The GPU's peaks from its data sheet. `tflops` is by precision."""

    name: str
    gb_per_s: float
    tflops: dict[str, float]
    source: str


class Efficiency(TypedDict):
    """`covered_ns` is the kernel time with known FLOPs or bytes, and `notes` say why the rest is unknown."""

    peaks: PeakRates | None
    covered_ns: int
    classes: list[ClassRates]
    notes: list[str]


class Utilisation(TypedDict):
    """The measured share of each of the GPU's units while one class ran."""

    l1: str
    time_ns: int
    measured: dict[str, float]


class _Work(NamedTuple):
    """Calls that have the same arguments, class and kind of kernels."""

    call: Call
    partial: bool
    l1: str
    calls: int | None
    time_ns: int
    flops: int | None
    bytes: int | None
    precision: str | None
    least_ns: tuple[float, float] | None
    """How long their FLOPs, and their bytes, take at the peak rates."""


def efficiency(launches: Launches) -> tuple[list[Operator], Efficiency]:
    """Return the entries `operators` and `efficiency` of `summary.json`. Rows are longest first."""
    r = launches.recording
    peaks = peaks_of(r.provenance.device)
    work = list(_work(launches, operator_calls(r), peaks))
    by_row, by_class = defaultdict(list), defaultdict(list)
    for part in work:
        by_row[part.call.name, *_described(part.call, part.partial)].append(part)
        if part.flops is not None or part.bytes is not None:
            by_class[part.l1].append(part)
    operators = [_operator(*key, parts) for key, parts in by_row.items()]
    classes: list[ClassRates] = [{"l1": l1, **_rates(parts)} for l1, parts in by_class.items()]
    covered = sum(row["time_ns"] for row in classes)
    above = any(row["above_peak"] for row in (*operators, *classes))
    return sorted(operators, key=lambda row: -row["time_ns"]), {
        "peaks": peaks
        and {"name": peaks.name, "gb_per_s": peaks.gb_per_s, "tflops": dict(peaks.tflops), "source": peaks.source},
        "covered_ns": covered,
        "classes": sorted(classes, key=lambda row: -row["time_ns"]),
        "notes": [*_notes(r, work, covered, peaks), *[_ABOVE_PEAK] * above],
    }


def _work(launches: Launches, calls: OperatorCalls, peaks: Peaks | None) -> Iterator[_Work]:
    """Sum up equal calls, so that a formula runs once for all of them. A call's class is its longest launch's."""
    if not len(calls.first):
        return
    r, rows, first = launches.recording, calls.launches, calls.first
    duration = r.duration_ns[rows]
    l1 = np.maximum.reduceat(np.minimum(duration, 2**50) * len(ROWS) + launches.shown[rows], first) % len(ROWS)
    columns = (calls.signature, _traits(r, calls), l1, calls.counted, calls.whole)
    sizes = (len(calls.signatures), 1 << kernel_names.TRAIT_BITS, len(ROWS), 2, 2)
    keys, group, counts = np.unique(np.ravel_multi_index(columns, sizes), return_inverse=True, return_counts=True)
    time = np.bincount(group, np.add.reduceat(duration.astype(float), first))
    for signature, bits, row, counted, whole, count, ns in zip(
        *(column.tolist() for column in (*np.unravel_index(keys, sizes), counts, time)), strict=True
    ):
        call, parent, _ = calls.signatures[signature]
        cost = Cost() if kernel_names.is_sparse(bits) else cost_of(call, parent, kernel_names.list_width(bits))
        partial = counted and not whole
        flops, moved = (amount * count if amount is not None and whole else None for amount in cost[:2])
        precision = least = None
        if peaks and cost.multiplies:
            precision = kernel_names.precision(cost.multiplies, bits, peaks.tflops)
        if peaks and moved is not None and cost.multiplies is None:
            least = 0.0, moved / peaks.gb_per_s
        elif peaks and moved is not None and flops is not None and precision:
            least = flops / peaks.tflops[precision] / 1000, moved / peaks.gb_per_s
        yield _Work(call, partial, ROWS[row], count if counted else None, round(ns), flops, moved, precision, least)


def _traits(r: Recording, calls: OperatorCalls) -> Ints:
    """What the names of each call's kernels tell. Without shapes there is no use for it."""
    name_id, bits = r.name_id[calls.launches], np.zeros(len(r.names), np.int64)
    if any(signature.call.dims for signature in calls.signatures):
        used = np.flatnonzero(np.bincount(name_id))
        bits[used] = [kernel_names.traits(r.names[i]) for i in used]
    return np.bitwise_or.reduceat(bits[name_id], calls.first)


def _described(call: Call, partial: bool) -> tuple[str, str]:
    """The shapes and the element types of a call's tensors, as text. Its other arguments are left out."""
    types = [element_type(call, i) or "" for i in range(len(call.dims))]
    shown = [i for i, sizes in enumerate(call.dims) if sizes or types[i]]
    shapes = ", ".join(_sizes(call.dims[i]) for i in shown)
    return f"{shapes} {PARTIAL}" if partial else shapes, ", ".join(filter(None, types))


def _sizes(sizes: Any) -> str:
    return f"[{', '.join(map(_sizes, sizes))}]" if isinstance(sizes, list | tuple) else str(sizes)


def _operator(name: str, shapes: str, dtypes: str, parts: Sequence[_Work]) -> Operator:
    return {
        "operator": name,
        "shapes": shapes,
        "dtypes": dtypes,
        "l1": _longest(parts, "l1"),
        "calls": _sum(parts, "calls"),
        **_rates(parts),
        "precision": _longest(parts, "precision"),
    }


def _rates(parts: Sequence[_Work]) -> Rates:
    """The share of peak is the time that the calls would take at the peak that bounds each, over the time they took."""
    time, flops, moved = sum(part.time_ns for part in parts), _sum(parts, "flops"), _sum(parts, "bytes")
    least = [part.least_ns for part in parts if part.least_ns]
    bound = share = None
    if time and len(least) == len(parts):
        computing = sum(compute for compute, memory in least if compute > memory)
        total = sum(map(max, least))
        bound, share = "compute" if computing > total / 2 else "memory", _rounded(total / time)
    return {
        "time_ns": time,
        "flops": flops,
        "bytes": moved,
        "tflops": None if flops is None or not time else _rounded(flops / time / 1000),
        "gb_per_s": None if moved is None or not time else _rounded(moved / time),
        "bound": bound,
        "share_of_peak": share,
        "above_peak": share is not None and share > 1,
    }


def _sum(parts: Sequence[_Work], field: str) -> int | None:
    amounts = [getattr(part, field) for part in parts]
    return None if None in amounts else sum(amounts)


def _longest(parts: Sequence[_Work], field: str) -> Any:
    """The field's value for most of the time."""
    time: Counter[Any] = Counter()
    for part in parts:
        time[getattr(part, field)] += part.time_ns
    return max(time, key=time.__getitem__)


def _rounded(rate: float) -> float:
    return float(f"{rate:.6g}")


def _notes(r: Recording, work: Sequence[_Work], covered: int, peaks: Peaks | None) -> Iterator[str]:
    """Why FLOPs, bytes or shares of peak are missing."""
    total = float(r.duration_ns.sum(dtype=float)) or 1
    if not work:
        yield "FLOPs and bytes are unknown, because the profile shows no PyTorch operator for any kernel."
        return
    if not any(part.call.dims for part in work):
        yield (
            "FLOPs and bytes are unknown, because the profile has no shapes. "
            "Give record_shapes=True to torch.profiler.profile, or to emit_nvtx."
        )
        return
    if peaks and np.ptp(r.device):
        yield f"All GPUs in the file are taken to be like the one that ran the first launch: {peaks.name}."
    missing = [part for part in work if part.flops is None and part.bytes is None]
    reasons = {
        "has no operator in the profile": total - sum(part.time_ns for part in work),
        "is in calls that the profile does not tell apart": sum(p.time_ns for p in missing if p.calls is None),
        "is in calls that lack some of their kernels or replay a CUDA graph": sum(
            p.time_ns for p in missing if p.partial
        ),
        "is in operators that have no formula, or whose recorded arguments do not give their FLOPs or bytes": sum(
            p.time_ns for p in missing if p.calls is not None and not p.partial
        ),
    }
    if listed := [f"{_percent(ns / total)} {reason}" for reason, ns in reasons.items() if ns > 0]:
        yield f"FLOPs or bytes are known for {_percent(covered / total)} of the kernel time; {'; '.join(listed)}."
    if not any(part.call.types for part in work):
        yield "This profile has shapes but no element types, so only the FLOPs of matrix products are known."
    elif missing and not any(part.call.values for part in work):
        yield (
            "This profile has shapes but no scalar arguments, such as a convolution's stride or a sum's axes. "
            "PyTorch records them from version 2.1."
        )
    if covered and not peaks:
        name = r.provenance.device.get("name")
        why = (
            f"{str(name)[:80]} is not exactly one of the GPUs in the table of peaks" if name else "the GPU is not named"
        )
        yield f"There are rates but no shares of peak, because {why}."
    elif any(part.flops and part.bytes and not part.least_ns for part in work):
        yield "Some products have no share of peak, because it is unknown which of the GPU's peaks applies to them."


def _percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def utilisation(launches: Launches) -> list[Utilisation]:
    """How busy the GPU's units were under each class, as Nsight Compute or sampled GPU metrics measured it.

    Rows are longest first. Each share is the mean over the launches that have it, weighted by duration.
    """
    r = launches.recording
    if r.provenance.source != "measured" or not (r.metrics or r.samples.metrics):
        return []
    shown, duration = launches.shown, r.duration_ns
    measured: list[dict[str, float]] = [{} for _ in ROWS]
    for title, percent in _percentages(r):
        has = np.isfinite(percent)
        total, time = (
            np.bincount(shown[has], x[has], len(ROWS)) for x in (np.where(has, percent, 0) * duration, duration)
        )
        for i in np.flatnonzero(time):
            measured[i].setdefault(title, round(float(total[i] / time[i] / 100), 4))
    time = np.bincount(shown, duration, len(ROWS))
    rows = np.argsort(-time, kind="stable")
    return [{"l1": ROWS[i], "time_ns": round(time[i]), "measured": measured[i]} for i in rows if measured[i]]


def _percentages(r: Recording) -> Iterator[tuple[str, Floats]]:
    for title, names in _COUNTERS.items():
        yield title, first_metric(r, *names)
    present = sampled_metrics(r)
    for title, names in _SAMPLED.items():
        for name in filter(present.__contains__, names):
            yield title, r.samples.mean(present[name], r.device, r.start_ns, r.end_ns)
