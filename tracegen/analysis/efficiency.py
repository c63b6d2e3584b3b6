"""The rates that operators and classes achieved, beside the GPU's peaks. See docs/predict.md."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

from tracegen.analysis.call_costs import Work, costed_calls
from tracegen.costs.compiled import is_compiled
from tracegen.costs.limits import CAUSES
from tracegen.costs.peaks import EMULATIONS, Peaks
from tracegen.costs.tensors import element_type
from tracegen.labels.call import Call
from tracegen.labels.names import COMMUNICATION
from tracegen.traces.launches import Launches
from tracegen.traces.recording import Recording

PARTIAL = "(part of each call)"
"""Ends the `shapes` of a row whose calls lack some of their kernels, or replay a CUDA graph."""

_NEGLIGIBLE = 0.01
"""No note is about a smaller share of the kernel time."""
_COMPILED = "The kernels of torch.compile have bytes, but their FLOPs are unknown."
_NO_FORMULA = "is in operators that have no formula, or whose recorded arguments do not give their FLOPs or bytes"
_NO_PRECISION = "Some products have no share of peak, because it is unknown which of the GPU's peaks applies to them."


class Rates(TypedDict):
    """What some operator calls achieved together on one kind of GPU. None is unknown."""

    gpu: str | None
    time_ns: int
    flops: int | None
    bytes: int | None
    tflops: float | None
    gb_per_s: float | None
    bound: str | None
    share_of_peak: float | None
    above_peak: bool
    above_peak_cause: str | None
    """One of `costs.limits.CAUSES` where `above_peak` is true."""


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
    """The GPU's peaks from its data sheet. `tflops` is by precision, and includes the emulated ones that ran."""

    name: str
    gb_per_s: float
    tflops: dict[str, float]
    source: str


class Efficiency(TypedDict):
    """`covered_ns` is the kernel time with known FLOPs or bytes, and `notes` say why the rest is unknown.

    `gpus` has the peaks of each kind of GPU that ran and is in the table. `peaks` is None if several kinds ran.
    """

    peaks: PeakRates | None
    gpus: list[PeakRates]
    covered_ns: int
    classes: list[ClassRates]
    notes: list[str]


def efficiency(launches: Launches) -> tuple[list[Operator], Efficiency]:
    """Return the entries `operators` and `efficiency` of `summary.json`. Rows are longest first."""
    gpus, work = costed_calls(launches)
    by_row, by_class = defaultdict(list), defaultdict(list)
    for part in work:
        by_row[(part.call.name, *described(part.call, part.partial)), id(part.gpu)].append(part)
        if part.time_ns and (part.flops is not None or part.bytes is not None):
            by_class[part.l1, id(part.gpu)].append(part)
    operators = [_operator(*key, parts) for (key, _), parts in by_row.items()]
    classes: list[ClassRates] = [_class(l1, parts) for (l1, _), parts in by_class.items()]
    covered = sum(row["time_ns"] for row in classes)
    causes = {row["above_peak_cause"] for row in (*operators, *classes)}
    peaks = [_peak_rates(gpu.peaks, work) for gpu in gpus if gpu.peaks]
    return sorted(operators, key=lambda row: -row["time_ns"]), {
        "peaks": peaks[0] if len(peaks) == len(gpus) == 1 else None,
        "gpus": peaks,
        "covered_ns": covered,
        "classes": sorted(classes, key=lambda row: -row["time_ns"]),
        "notes": [
            *_notes(launches.recording, work, covered),
            *(f"Some rates are above the peak, since {why}." for cause, why in CAUSES.items() if cause in causes),
        ],
    }


def _peak_rates(peaks: Peaks, work: Sequence[Work]) -> PeakRates:
    used = {part.precision for part in work if part.gpu.peaks is peaks}
    emulated = {name: _rounded(peaks.rate(name)) for name in EMULATIONS if name in used}
    return {"name": peaks.name, "gb_per_s": peaks.gb_per_s, "tflops": peaks.tflops | emulated, "source": peaks.source}


def described(call: Call, partial: bool) -> tuple[str, str]:
    """The shapes and the element types of a call's tensors, as text. Its other arguments are left out."""
    types = [element_type(call, i) or "" for i in range(len(call.dims))]
    shown = [i for i, sizes in enumerate(call.dims) if sizes or types[i]]
    shapes = ", ".join(_sizes(call.dims[i]) for i in shown)
    return f"{shapes} {PARTIAL}" if partial else shapes, ", ".join(filter(None, types))


def _sizes(sizes: Any) -> str:
    return f"[{', '.join(map(_sizes, sizes))}]" if isinstance(sizes, list | tuple) else str(sizes)


def _class(l1: str, parts: Sequence[Work]) -> ClassRates:
    """Compiled kernels have no FLOPs, so a class has those of its other calls, if they take most of its time."""
    row: ClassRates = {"l1": l1, **_rates(parts)}
    others = [part for part in parts if not is_compiled(part.call.name)]
    if len(others) < len(parts) and 2 * sum(part.time_ns for part in others) > row["time_ns"]:
        rates = _rates(others)
        row["flops"], row["tflops"] = rates["flops"], rates["tflops"]
    return row


def _operator(name: str, shapes: str, dtypes: str, parts: Sequence[Work]) -> Operator:
    return {
        "operator": name,
        "shapes": shapes,
        "dtypes": dtypes,
        "l1": _longest(parts, "l1"),
        "calls": _sum(parts, "calls"),
        **_rates(parts),
        "precision": _longest(parts, "precision"),
    }


def _rates(parts: Sequence[Work]) -> Rates:
    """The share of peak is the time that the calls would take at the peak that bounds each, over the time they took."""
    time, flops, moved = sum(part.time_ns for part in parts), _sum(parts, "flops"), _sum(parts, "bytes")
    least = [part.least_ns for part in parts if part.least_ns]
    bound = share = cause = None
    if time and len(least) == len(parts):
        computing = sum(compute for compute, memory in least if compute > memory)
        total = sum(map(max, least))
        bound, share = "compute" if computing > total / 2 else "memory", _rounded(total / time)
        if share > 1:
            cause = _longest([part for part in parts if part.verdict.cause] or parts, "verdict").cause
    return {
        "gpu": parts[0].gpu.name,
        "time_ns": time,
        "flops": flops,
        "bytes": moved,
        "tflops": None if flops is None or not time else _rounded(flops / time / 1000),
        "gb_per_s": None if moved is None or not time else _rounded(moved / time),
        "bound": bound,
        "share_of_peak": share,
        "above_peak": share is not None and share > 1,
        "above_peak_cause": cause,
    }


def _sum(parts: Sequence[Work], field: str) -> int | None:
    amounts = [getattr(part, field) for part in parts]
    return None if None in amounts else sum(amounts)


def _longest(parts: Sequence[Work], field: str) -> Any:
    """The field's value for most of the time."""
    time: Counter[Any] = Counter()
    for part in parts:
        time[getattr(part, field)] += part.time_ns
    return max(time, key=time.__getitem__)


def _rounded(rate: float) -> float:
    return float(f"{rate:.6g}")


def _notes(r: Recording, work: Sequence[Work], covered: int) -> Iterator[str]:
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
    missing: Counter[str] = Counter({"has no operator in the profile": round(total) - sum(p.time_ns for p in work)})
    unrated: Counter[str] = Counter()
    for part in work:
        if part.flops is None and part.bytes is None:
            missing[_why_no_cost(part)] += part.time_ns
        elif not part.gpu.peaks:
            name = part.gpu.name
            why = f"{name} is not exactly one of the GPUs in the table of peaks" if name else "the GPU is not named"
            unrated[f"There are rates but no shares of peak, because {why}."] += part.time_ns
        elif part.flops and part.bytes and not part.least_ns:
            unrated[_NO_PRECISION] += part.time_ns
    if listed := [f"{percent(ns / total)} {reason}" for reason, ns in missing.items() if ns >= _NEGLIGIBLE * total]:
        yield f"FLOPs or bytes are known for {percent(covered / total)} of the kernel time; {'; '.join(listed)}."
    if not any(part.call.types for part in work):
        yield "This profile has shapes but no element types, so only the FLOPs of matrix products are known."
    elif missing[_NO_FORMULA] >= _NEGLIGIBLE * total and not any(part.call.values for part in work):
        yield (
            "This profile has shapes but no scalar arguments, such as a convolution's stride or a sum's axes. "
            "PyTorch records them from version 2.1."
        )
    if sum(part.time_ns for part in work if part.bytes and is_compiled(part.call.name)) >= _NEGLIGIBLE * total:
        yield _COMPILED
    yield from (note for note, ns in unrated.items() if ns >= _NEGLIGIBLE * covered)


def _why_no_cost(part: Work) -> str:
    reasons = (
        (part.l1 == COMMUNICATION, "is communication"),
        (part.calls is None, "is in calls that the profile does not tell apart"),
        (part.partial, "is in calls that lack some of their kernels or replay a CUDA graph"),
        (not part.verdict.possible, "is in calls that end sooner than their shapes and the GPU's peaks allow"),
    )
    return next((reason for holds, reason in reasons if holds), _NO_FORMULA)


def percent(share: float) -> str:
    """A share in whole percent, which is 0% or 100% only if the share is exactly that."""
    return "under 1%" if 0 < share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"
