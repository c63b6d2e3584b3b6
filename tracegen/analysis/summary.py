"""Where a profile's time went: the content of `summary.json`, which docs/predict.md describes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypedDict

import numpy as np

from tracegen.analysis import per_step
from tracegen.analysis.by_model import Labelling
from tracegen.analysis.communication import Communication, communicating_copies, communication
from tracegen.analysis.efficiency import Efficiency, Operator, efficiency
from tracegen.analysis.host import joined_events
from tracegen.analysis.idle import Gap, Gaps, Idle
from tracegen.analysis.limits import Limit, limits
from tracegen.analysis.mean_step import Amount, Averaged, MeanStep, amount_per_step, mean_step
from tracegen.analysis.per_step import Copies, Step, Totals, ranked
from tracegen.analysis.step_times import StepTimes, step_times
from tracegen.analysis.utilisation import Utilisation, utilisation
from tracegen.labels.taxonomy import L2
from tracegen.readers.values import Numbering
from tracegen.traces.arrays import no_ints, rows_by
from tracegen.traces.binning import covered
from tracegen.traces.caveats import Data, describe_data
from tracegen.traces.launches import ROWS, SOURCES, Launches
from tracegen.traces.recording import Floats, Ints
from tracegen.traces.versions import FORMAT_VERSION

_LONGEST_LIST = 500
_INSTANCE = re.compile(r"_\d+$")


class Device(TypedDict):
    """`time_ns` adds up to `span_ns`, since copies count there only while no kernel or graph runs."""

    device: int
    span_ns: int
    time_ns: dict[str, int]
    summed_ns: dict[str, int]
    launches: dict[str, int]


class Source(TypedDict):
    """The launches that have their label from one source."""

    launches: int
    time_ns: int


class Graphs(TypedDict):
    """The CUDA graphs that were timed as a whole. They are no launches, and their time is `unsure`."""

    count: int
    time_ns: int
    summed_ns: int


class Kernel(TypedDict):
    """The launches of one name. `classes` and `sources` are longest first."""

    name: str
    launches: int
    time_ns: int
    classes: dict[str, int]
    sources: list[str]
    summed_ns: int
    per_step: Amount


class Scope(TypedDict):
    """A module type or a range. `time_ns` counts all that it encloses, and `own_ns` where it is the innermost."""

    name: str
    time_ns: int
    own_ns: int
    classes: dict[str, int]


class Job(TypedDict):
    """The profile's place in a distributed job, if it states one."""

    rank: int | None
    world_size: int | None


class Summary(Labelling):
    """All of `summary.json`."""

    file: str
    """The profile's file name, without its folders."""
    format_version: int
    data: Data
    time_ns: dict[str, int]
    l2_time_ns: dict[str, int]
    only_l1_ns: int
    devices: list[Device]
    sources: dict[str, Source]
    graphs: Graphs
    kernels: list[Kernel]
    modules: list[Scope]
    ranges: list[Scope]
    step: int | None
    job: Job
    steps_from: str | None
    steps: list[Step]
    phases: dict[str, Totals]
    per_step: MeanStep
    idle: Idle | None
    gaps: list[Gap]
    copies: list[Copies]
    communication: Communication | None
    operators: list[Operator]
    efficiency: Efficiency
    utilisation: list[Utilisation]
    limits: list[Limit]


def is_simulated(summary: Summary) -> bool:
    """Whether the profile is simulated, or the model was trained on simulated traces."""
    return "simulated" in (summary["data"]["source"], summary["model"]["source"])


def own_time(start: Ints, end: Ints) -> Floats:
    """Return the nanoseconds attributed to each interval, with overlapping time divided equally among the intervals."""
    edges, index = np.unique(np.concatenate([start, end]), return_inverse=True)
    opened, closed = (np.bincount(half, minlength=len(edges)) for half in np.split(index, 2))
    shared = np.concatenate([[0], np.cumsum(np.diff(edges) / np.maximum(np.cumsum(opened - closed)[:-1], 1))])
    return shared[index[len(start) :]] - shared[index[: len(start)]]


def summarise(
    file: str, launches: Launches, labelling: Labelling, step: int | None, times: StepTimes | None = None
) -> Summary:
    """Summarise labelled launches. `step` is the one that they were limited to, and `times` its time in the file."""
    r = launches.recording
    start, end, device, *_ = joined_events(r, r.graphs)
    own = np.zeros(len(start))
    for rows in rows_by(device).values():
        own[rows] = own_time(start[rows], end[rows])
    time = own[: len(r)]
    fine = launches.shown_l2 >= 0
    gaps, talks = Gaps(launches), communication(launches)
    averaged = Averaged(launches, times or step_times(launches, gaps))
    devices = list(_devices(launches, own, gaps))
    operators, rates = efficiency(launches)
    return {
        "file": file.encode(errors="replace").decode(),
        "format_version": FORMAT_VERSION,
        "data": describe_data(r),
        "time_ns": {row: sum(device["time_ns"][row] for device in devices) for row in ROWS},
        "l2_time_ns": ranked(L2, np.bincount(launches.l2[fine], time[fine], len(L2))),
        "only_l1_ns": round(float(time[(launches.sure_of == 1) & (launches.source == SOURCES.index("model"))].sum())),
        "devices": devices,
        "sources": {
            name: {"launches": int((launches.source == i).sum()), "time_ns": round(time[launches.source == i].sum())}
            for i, name in enumerate(SOURCES)
        },
        "graphs": {
            "count": len(r.graphs),
            "time_ns": round(own[len(r) :].sum()),
            "summed_ns": sum((end - start)[len(r) :].tolist()),
        },
        "kernels": _kernels(launches, time, averaged),
        "modules": _scopes(launches, time, [c.modules for c in r.contexts], lambda name: _INSTANCE.sub("", name)),
        "ranges": _scopes(launches, time, [c.ranges for c in r.contexts], str),
        **labelling,
        "step": step,
        "job": {"rank": r.provenance.details.get("rank"), "world_size": r.provenance.details.get("world_size")},
        "steps_from": launches.schedule.steps_from,
        "steps": per_step.steps(launches, time, averaged.times),
        "phases": per_step.phases(launches, time),
        "per_step": mean_step(launches, averaged, gaps, talks["exposed_ns"] if talks else 0),
        "idle": gaps.total(),
        "gaps": gaps.longest(),
        "copies": per_step.copies(r.transfers, averaged),
        "communication": talks,
        "operators": operators,
        "efficiency": rates,
        "utilisation": utilisation(launches),
        "limits": limits(launches),
    }


def _devices(launches: Launches, own: Floats, gaps: Gaps) -> Iterator[Device]:
    """`own` is the time of each launch, and then of each graph."""
    r, (talk, copy, unsure) = launches.recording, map(ROWS.index, ("communication", "copies", "unsure"))
    start, end, device, *_ = joined_events(r, r.graphs, r.transfers)
    row = np.r_[launches.shown, np.full(len(r.graphs), unsure), np.where(communicating_copies(launches), talk, copy)]
    others, gaps_of = launches.schedule.others, rows_by(gaps.device)
    for gpu, rows in rows_by(device).items():
        runs, other, between = rows[rows < len(own)], others.device == gpu, gaps_of.get(gpu, no_ints())
        busy = talking = anything = covered(start[runs], end[runs])
        if len(runs) < len(rows):
            talking, anything = (covered(start[x], end[x]) for x in (rows[row[rows] != copy], rows))
        span = int(end[rows].max()) - int(start[rows].min())
        if other.any():  # with step=N, the time that only other steps fill is left out
            filled = covered(np.append(start[rows], others.start_ns[other]), np.append(end[rows], others.end_ns[other]))
            span -= filled - anything
        # Rounded so that the sum is kept.
        time = _named(np.diff(np.bincount(row[runs], own[runs], len(ROWS)).cumsum().round(), prepend=0))
        time["communication"] += talking - busy
        absent = int(gaps.unrecorded_ns[between].sum())
        counted = rows[(rows < len(r)) | (row[rows] == copy)]
        yield {
            "device": gpu,
            "span_ns": span,
            "time_ns": time | {"copies": anything - talking, "idle": span - anything - absent, "unrecorded": absent},
            "summed_ns": _named(np.bincount(row[rows], end[rows] - start[rows], len(ROWS))),
            "launches": _named(np.bincount(row[counted], minlength=len(ROWS))),
        }


def _named(values: Iterable[Any]) -> dict[str, int]:
    return {row: int(value) for row, value in zip(ROWS, values, strict=True)}


def _kernels(launches: Launches, time: Floats, averaged: Averaged) -> list[Kernel]:
    r = launches.recording
    total, count, summed, counted, counted_ns = (
        np.bincount(r.name_id, weights, len(r.names))
        for weights in (time, None, r.duration_ns, averaged.launches, r.duration_ns * averaged.launches)
    )
    classes, origins = (
        per_step.table(r.name_id, len(r.names), index, len(names), time + 1e-6)
        for index, names in ((launches.shown, ROWS), (launches.source, SOURCES))
    )
    return [
        {
            "name": r.names[i],
            "launches": int(count[i]),
            "time_ns": round(total[i]),
            "classes": ranked(ROWS, classes[i]),
            "sources": list(ranked(SOURCES, origins[i])),
            "summed_ns": round(summed[i]),
            "per_step": amount_per_step(counted[i], counted_ns[i]),
        }
        for i in np.argsort(-total, kind="stable")
    ]


def _scopes(
    launches: Launches, time: Floats, stacks: Sequence[tuple[str, ...]], title: Callable[[str], str]
) -> list[Scope]:
    """`stacks` has the names around each context, and `title` gives the row that a name counts for."""
    ids = Numbering[tuple[str, ...]]()
    stack_id = ids.of(stacks)[launches.recording.context_id]
    inside: dict[str, Floats] = defaultdict(lambda: np.zeros(len(ROWS)))
    innermost: dict[str, float] = defaultdict(float)
    for stack, by_class in zip(ids, per_step.table(stack_id, len(ids), launches.shown, len(ROWS), time), strict=True):
        if names := list(map(title, stack)):
            innermost[names[-1]] += by_class.sum()
            for name in dict.fromkeys(names):
                inside[name] += by_class
    return [
        {
            "name": name,
            "time_ns": round(inside[name].sum()),
            "own_ns": round(innermost[name]),
            "classes": ranked(ROWS, inside[name]),
        }
        for name in sorted(inside, key=lambda name: -inside[name].sum())[:_LONGEST_LIST]
    ]
