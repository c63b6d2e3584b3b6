"""Where a profile's time went."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tracegen.labels.taxonomy import L2
from tracegen.traces.binning import covered_before
from tracegen.traces.caveats import describe_data
from tracegen.traces.launches import ROWS, SOURCES, Launches
from tracegen.traces.recording import Context, Floats, Ints
from tracegen.traces.versions import FORMAT_VERSION

_LONGEST_LIST = 500
_INSTANCE = re.compile(r"_\d+$")


def own_time(start: Ints, end: Ints) -> Floats:
    """Return the nanoseconds attributed to each interval, with overlapping time divided equally among the intervals."""
    edges, index = np.unique(np.concatenate([start, end]), return_inverse=True)
    opened, closed = (np.bincount(half, minlength=len(edges)) for half in np.split(index, 2))
    shared = np.concatenate([[0], np.cumsum(np.diff(edges) / np.maximum(np.cumsum(opened - closed)[:-1], 1))])
    return shared[index[len(start) :]] - shared[index[: len(start)]]


def summarise(launches: Launches) -> dict[str, Any]:
    """Return most of `summary.json`: time per class, device, origin of the label, kernel, module type and range."""
    r, shown, time = launches.recording, launches.shown, np.zeros(len(launches.recording))
    devices = []
    for device in np.union1d(r.device, r.transfers.device).tolist():
        own = r.device == device
        time[own] = own_time(r.start_ns[own], r.end_ns[own])
        devices.append(_device(launches, device, shown[own], time[own]))
    fine = launches.shown_l2 >= 0
    by_context = np.bincount(r.context_id * len(ROWS) + shown, time, len(r.contexts) * len(ROWS)).reshape(-1, len(ROWS))
    return {
        "format_version": FORMAT_VERSION,
        "data": describe_data(r),
        "time_ns": {row: sum(device["time_ns"][row] for device in devices) for row in ROWS},
        "l2_time_ns": _ranked(L2, np.bincount(launches.l2[fine], time[fine], len(L2))),
        "only_l1_ns": round(float(time[(launches.sure_of == 1) & (launches.source == SOURCES.index("model"))].sum())),
        "devices": devices,
        "sources": {
            name: {"launches": int((launches.source == i).sum()), "time_ns": round(time[launches.source == i].sum())}
            for i, name in enumerate(SOURCES)
        },
        "kernels": _kernels(launches, time),
        "modules": _enclosing(r.contexts, by_context, lambda c: [_INSTANCE.sub("", name) for name in c.modules]),
        "ranges": _enclosing(r.contexts, by_context, lambda c: c.ranges),
    }


def _device(launches: Launches, device: int, shown: Ints, time: Floats) -> dict[str, Any]:
    """Summarise one device. `time_ns` adds up to `span_ns`, since copies count there only while no kernel runs."""
    r = launches.recording
    own, moves = r.device == device, r.transfers.take(r.transfers.device == device)
    start, end = np.concatenate([r.start_ns[own], moves.start_ns]), np.concatenate([r.end_ns[own], moves.end_ns])
    last = end.max(keepdims=True)
    kernels, anything = (
        int(covered_before(*pair, last)[0]) for pair in ((r.start_ns[own], r.end_ns[own]), (start, end))
    )
    span = int(end.max()) - int(start.min())
    rounded = np.diff(np.bincount(shown, time, len(ROWS)).cumsum().round(), prepend=0)  # so that the sum is kept
    summed = np.bincount(shown, r.duration_ns[own], len(ROWS))
    return {
        "device": device,
        "span_ns": span,
        "time_ns": _named(rounded) | {"copies": anything - kernels, "idle": span - anything},
        "summed_ns": _named(summed) | {"copies": sum((moves.end_ns - moves.start_ns).tolist())},
        "launches": _named(np.bincount(shown, minlength=len(ROWS))) | {"copies": len(moves)},
    }


def _named(values: Iterable[Any]) -> dict[str, int]:
    return {row: int(value) for row, value in zip(ROWS, values, strict=True)}


def _ranked(names: Sequence[str], time: Any) -> dict[str, int]:
    return {names[i]: round(float(time[i])) for i in np.argsort(-time, kind="stable") if time[i] > 0}


def _kernels(launches: Launches, time: Floats) -> list[dict[str, Any]]:
    r = launches.recording
    total, count = (np.bincount(r.name_id, weights, len(r.names)) for weights in (time, None))
    top = np.argsort(-total, kind="stable")[:_LONGEST_LIST]
    rank = np.full(len(r.names), len(top))
    rank[top] = np.arange(len(top))
    classes, origins = (
        np.bincount(rank[r.name_id] * len(names) + index, time + 1e-6, (len(top) + 1) * len(names)).reshape(
            -1, len(names)
        )
        for index, names in ((launches.shown, ROWS), (launches.source, SOURCES))
    )
    return [
        {
            "name": r.names[name],
            "launches": int(count[name]),
            "time_ns": round(float(total[name])),
            "classes": _ranked(ROWS, classes[i]),
            "sources": list(_ranked(SOURCES, origins[i])),
        }
        for i, name in enumerate(top)
    ]


def _enclosing(
    contexts: Sequence[Context], by_context: Any, names_of: Callable[[Context], Sequence[str]]
) -> list[dict[str, Any]]:
    """`time_ns` counts all that a module type or range encloses, and `own_ns` where it is the innermost."""
    inside: dict[str, Any] = defaultdict(float)
    innermost: dict[str, float] = defaultdict(float)
    for context, time in zip(contexts, by_context, strict=True):
        if names := names_of(context):
            innermost[names[-1]] += time.sum()
            for name in dict.fromkeys(names):
                inside[name] = inside[name] + time
    return [
        {
            "name": name,
            "time_ns": round(inside[name].sum()),
            "own_ns": round(innermost[name]),
            "classes": _ranked(ROWS, inside[name]),
        }
        for name in sorted(inside, key=lambda name: -inside[name].sum())[:_LONGEST_LIST]
    ]
