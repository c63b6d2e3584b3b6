"""Time per step, phase and kind of copy."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from tracegen.analysis.mean_step import Amount, Averaged, amount_per_step
from tracegen.analysis.step_times import StepTimes
from tracegen.traces.batches import Batch
from tracegen.traces.launches import PHASES, ROWS, Launches
from tracegen.traces.recording import Floats, Ints, Transfers

_SIZES = {"unknown": 0, "under 4 kB": 4_000, "4 kB to 1 MB": 10**6, "1 to 100 MB": 10**8, "100 MB or more": 2**63 - 1}
"""Size classes of copies, each with its upper bound in bytes."""


class Totals(TypedDict):
    """Of a phase or a step. Kernels that run at once share `time_ns`, while `summed_ns` adds their durations."""

    launches: int
    time_ns: int
    summed_ns: int
    classes: dict[str, int]


class Step(Totals):
    """A step, which lasts from its start on the GPU to the next one's. `phases` has summed durations."""

    step: int
    start_ns: int
    duration_ns: int
    phases: dict[str, int]
    kind: str | None
    """For a server's step: `prefill`, `decode` or `mixed`. Like the size of its batch, it is None if no mark says."""
    requests: int | None
    tokens: int | None


class CopySize(Amount):
    """The copies in one size class."""

    size: str


class Copies(Amount):
    """The copies of one kind, such as `Memcpy HtoD`."""

    kind: str
    bytes: int | None
    gb_per_s: float | None
    sizes: list[CopySize]
    per_step: Amount


def ranked(names: Sequence[str], time: Any) -> dict[str, int]:
    """The names that have any time, with their nanoseconds, longest first."""
    pairs = sorted(zip(names, time.tolist(), strict=True), key=lambda pair: -pair[1])
    return {name: round(ns) for name, ns in pairs if ns > 0}


def phases(launches: Launches, time: Floats) -> dict[str, Totals]:
    """The entry `phases` of `summary.json`. `time` is each launch's own; see `summary.own_time`."""
    totals = _totals(launches, time, launches.schedule.phase + 1, len(PHASES) + 1)[1:]
    return {phase: total for phase, total in zip(PHASES, totals, strict=True) if total["launches"]}


def steps(launches: Launches, time: Floats, times: StepTimes) -> list[Step]:
    """The entry `steps` of `summary.json`. A graph that was timed as a whole is `unsure`, and is no launch."""
    r, schedule, groups = launches.recording, launches.schedule, len(times.step) + 1
    index, graph_index = (np.searchsorted(times.step, step, "right") for step in (schedule.step, schedule.graph_step))
    by_phase = table(index, groups, schedule.phase + 1, len(PHASES) + 1, r.duration_ns)[1:, 1:]
    graphs = np.bincount(graph_index, r.graphs.end_ns - r.graphs.start_ns, groups)
    totals = _totals(launches, time, index, groups, graphs)[1:]
    numbers, starts, durations = (
        a.tolist() for a in (times.step, times.start_ns - r.start_ns.min(), times.duration_ns)
    )
    batches = times.batches or [Batch()] * len(numbers)
    rows = zip(numbers, starts, durations, totals, by_phase, strict=True)
    return [
        {
            "step": step, "start_ns": start, "duration_ns": ns, **total, "phases": ranked(PHASES, phases),
            "kind": batch.kind, "requests": batch.requests, "tokens": batch.tokens,
        }
        for (step, start, ns, total, phases), batch in zip(rows, batches, strict=True)
    ]  # fmt: skip


def table(row: Ints, rows: int, column: Ints, columns: int, weights: Any) -> Any:
    """[rows, columns]: the sum of the `weights` of the launches in each cell."""
    return np.bincount(row * columns + column, weights, rows * columns).reshape(rows, columns)


def _totals(launches: Launches, time: Floats, group: Ints, groups: int, graph_ns: Any = 0) -> list[Totals]:
    classes = table(group, groups, launches.shown, len(ROWS), time)
    counts, summed = np.bincount(group, minlength=groups), np.bincount(group, launches.recording.duration_ns, groups)
    classes[:, ROWS.index("unsure")] += graph_ns
    return [
        {"launches": count, "time_ns": round(row.sum()), "summed_ns": round(ns), "classes": ranked(ROWS, row)}
        for count, ns, row in zip(counts.tolist(), (summed + graph_ns).tolist(), classes, strict=True)
    ]


def copies(moves: Transfers, averaged: Averaged) -> list[Copies]:
    """The entry `copies` of `summary.json`: a row per kind of copy, longest first."""
    rows: list[Copies] = []
    durations = (moves.end_ns - moves.start_ns).astype(float)
    for kind in set(moves.kind.tolist()):
        of_kind = moves.kind == kind
        size, time, weight = moves.size[of_kind], durations[of_kind], averaged.copies[of_kind]
        moved = sum(size.tolist()) if size.min() >= 0 else None
        band = np.searchsorted(list(_SIZES.values())[:-1], size, "right")
        sizes: list[CopySize] = [
            {"size": title, "count": int(np.count_nonzero(band == i)), "summed_ns": round(time[band == i].sum())}
            for i, title in enumerate(_SIZES)
            if i in band
        ]
        rows.append({
            "kind": kind,
            "count": len(size),
            "bytes": moved,
            "summed_ns": round(time.sum()),
            "gb_per_s": moved / float(time.sum()) if moved is not None and time.any() else None,
            "sizes": sorted(sizes, key=lambda row: -row["summed_ns"]),
            "per_step": amount_per_step(weight.sum(), time @ weight),
        })  # fmt: skip
    return sorted(rows, key=lambda row: (-row["summed_ns"], row["kind"]))
