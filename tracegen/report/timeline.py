"""Packs events, gaps, steps and ranges for the page's timeline. `templates/scripts/data.js` unpacks them."""

import base64
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from isal import igzip

from tracegen.analysis.communication import communicating_copies
from tracegen.analysis.efficiency import PARTIAL, Operator, described
from tracegen.analysis.host import Host, joined_events
from tracegen.analysis.idle import unrecorded_gaps
from tracegen.analysis.limits import limit_rows
from tracegen.analysis.ranges import copies_by_range
from tracegen.analysis.summary import Summary
from tracegen.costs.operators import worker
from tracegen.labels.demangling import differences, short_name
from tracegen.labels.taxonomy import L2
from tracegen.readers.values import Numbering
from tracegen.traces.launches import PHASES, ROWS, SOURCES, Launches
from tracegen.traces.recording import Ints, Recording

_ROWS = (*ROWS, "step", "range")
_STREAMS_PER_DEVICE, _RANGE_LANES = 6, 6
_OTHERS = -1
_COLUMNS = {
    # A column's type, and its value for the items that lack it.
    "duration": ("<f8", 0), "name": ("<i4", 0), "row": ("i1", 0), "place": ("<i4", 0), "l2": ("i1", -1),
    "source": ("i1", -1), "step": ("<f8", -1), "phase": ("i1", -1), "stream": ("<f8", -1), "bytes": ("<f8", -1),
}  # fmt: skip

Items = dict[str, Any]
"""`start`, `device`, `lane` and some of `_COLUMNS`, each as an array or as one value for all items."""


def timeline_data(launches: Launches, summary: Summary) -> dict[str, Any]:
    """Return the JSON data of the timeline: its lanes, and columns with an item per step, range, event or gap.

    Items are sorted by lane, then by start, which counts from the first launch. Each column is a NumPy type and a
    `packed` array. The column `gap` holds the differences between starts, which compress better than the starts.
    A launch's place is its operator, module, range and call. `calls` has the call of each of the summary's operators.
    If the summary has `limits`, the column `limit` has each launch's row in them.
    """
    r, moves, schedule = launches.recording, launches.recording.transfers, launches.schedule
    marks, graphs, (since, until, lacking) = schedule.marks, r.graphs, unrecorded_gaps(launches)
    kinds, kind_id = np.unique(np.concatenate([moves.kind, graphs.kind, ["unrecorded"]]), return_inverse=True)
    kind_id += len(r.names)
    (calls, call_of), short = _calls(r, summary["operators"]), list(map(short_name, r.names))
    places = Numbering[tuple[str | int, ...]]({("", "", "", -1): 0})
    place_of = places.of((*place, call) for place, call in zip(launches.places(), call_of, strict=True))
    parts: dict[str, Items] = {
        "steps": _steps(launches),
        "ranges": {
            "start": marks.start_ns, "duration": marks.end_ns - marks.start_ns, "device": marks.device,
            "lane": np.minimum(marks.depth, _RANGE_LANES - 1), "row": _ROWS.index("range"),
            "name": marks.name_id + len(r.names) + len(kinds),
        },
        "launches": {
            "start": r.start_ns, "duration": r.duration_ns, "device": r.device, "lane": _streams(launches),
            "row": launches.shown, "name": r.name_id, "place": place_of.astype(np.int32)[r.context_id],
            "l2": launches.shown_l2, "source": launches.source, "step": schedule.step, "phase": schedule.phase,
            "stream": r.stream,
        },
        "graphs": {
            "start": graphs.start_ns, "duration": graphs.end_ns - graphs.start_ns, "device": graphs.device, "lane": 0,
            "row": _ROWS.index("unsure"), "name": kind_id[len(moves) : -1], "stream": graphs.stream,
            "step": schedule.graph_step,
        },
        "copies": {
            "start": moves.start_ns, "duration": moves.end_ns - moves.start_ns, "device": moves.device, "lane": 0,
            "row": np.where(communicating_copies(launches), _ROWS.index("communication"), _ROWS.index("copies")),
            "name": kind_id[: len(moves)], "step": schedule.copy_step, "stream": moves.stream, "bytes": moves.size,
        },
        "unrecorded": {
            "start": since, "duration": until - since, "device": lacking, "lane": 0, "row": _ROWS.index("unrecorded"),
            "name": kind_id[-1],
        },
    }  # fmt: skip
    columns = dict(_COLUMNS)
    if summary["limits"]:
        columns["limit"], parts["launches"]["limit"] = ("<i4", -1), limit_rows(r, summary["limits"])
    order, lanes = _arranged(parts)
    gap = np.diff(_joined(parts, "start")[order], prepend=r.start_ns.min())
    return {
        "columns": {"gap": ("<f8", packed(gap.astype("<f8").tobytes()))}
        | {
            key: (kind, packed(_joined(parts, key, kind, absent)[order].tobytes()))
            for key, (kind, absent) in columns.items()
        },
        "lanes": lanes,
        "names": [*r.names, *kinds.tolist(), *marks.names],
        "shortNames": short,
        "differences": differences(r.names, short),
        "places": list(places),
        "calls": calls,
        "copiesByRange": list(copies_by_range(Host(r)).items()) if len(moves) else [],
        "rows": _ROWS,
        "l2": L2,
        "sources": SOURCES,
        "phases": PHASES,
    }


def packed(data: bytes) -> str:
    """Return `data` gzipped and in base64, which is safe anywhere in a page."""
    return base64.b64encode(igzip.compress(data, 1, mtime=0)).decode()


def _calls(r: Recording, operators: Sequence[Operator]) -> tuple[list[int], list[int]]:
    """For each row of `operators` and for each context, the first row with that operator, shapes and types, or -1."""
    first: dict[tuple[str, ...], int] = {}
    of_rows = [
        first.setdefault((row["operator"], row["shapes"].removesuffix(f" {PARTIAL}"), row["dtypes"]), i)
        for i, row in enumerate(operators)
    ]
    depth_of, by_object, of_contexts = cache(worker), dict[int, int](), []
    for context in r.contexts:
        row, calls = -1, context.operators
        # A call that only wraps another, as under autocast, has no row.
        for call in calls and calls[depth_of(tuple([call.name for call in calls])) :]:
            if id(call) not in by_object:
                by_object[id(call)] = first.get((call.name, *described(call, False)), -1)
            if (row := by_object[id(call)]) >= 0:
                break
        of_contexts.append(row)
    return of_rows, of_contexts


def _joined(parts: dict[str, Items], key: str, kind: str = "i8", absent: int = 0) -> Any:
    pieces = [np.broadcast_to(part.get(key, absent), len(part["start"])) for part in parts.values()]
    return np.concatenate(pieces, dtype=kind, casting="unsafe")


def _arranged(parts: dict[str, Items]) -> tuple[Ints, list[dict[str, Any]]]:
    """The order of the items, and the lanes as runs in that order: device by device, and there as in `parts`."""
    part = np.repeat(np.arange(len(parts), dtype=np.int8), [len(items["start"]) for items in parts.values()])
    device, lane = _joined(parts, "device"), _joined(parts, "lane")
    order = np.lexsort((_joined(parts, "start"), lane, lane == _OTHERS, part, device))
    changes = np.any([np.diff(key[order]) != 0 for key in (device, part, lane)], axis=0)
    firsts = [0, *(np.flatnonzero(changes) + 1).tolist()]
    lanes = []
    for first, end, i in zip(firsts, [*firsts[1:], len(order)], order[firsts], strict=True):
        kind = list(parts)[part[i]]
        titles = {
            "launches": "other streams" if lane[i] == _OTHERS else f"stream {lane[i]}",
            "ranges": "inner ranges" if lane[i] else "ranges",
        }
        lanes.append(
            {"kind": kind, "title": titles.get(kind, kind), "device": int(device[i]), "first": first, "end": end}
        )
    return order, lanes


def _steps(launches: Launches) -> Items:
    """Each step on each device, from its first launch or graph to the end of its last, or to the next step's start."""
    r, schedule = launches.recording, launches.schedule
    (start, end, device, *_), step = joined_events(r, r.graphs), np.append(schedule.step, schedule.graph_step)
    rows = np.flatnonzero(step >= 0)
    rows = rows[np.lexsort((step[rows], device[rows]))]
    firsts = np.flatnonzero(np.diff(step[rows], prepend=-1) | np.diff(device[rows], prepend=0))
    start, end = np.minimum.reduceat(start[rows], firsts), np.maximum.reduceat(end[rows], firsts)
    device = device[rows[firsts]]
    end[:-1] = np.where((np.diff(device) == 0) & (np.diff(start) > 0), np.minimum(end[:-1], start[1:]), end[:-1])
    return {
        "start": start, "duration": end - start, "device": device, "lane": 0,
        "row": _ROWS.index("step"), "step": step[rows[firsts]],
    }  # fmt: skip


def _streams(launches: Launches) -> Ints:
    """Each launch's stream; a device's less busy streams share a lane."""
    r, lanes = launches.recording, launches.recording.stream.copy()
    for device in np.unique(r.device):
        on_device = r.device == device
        streams, index = np.unique(r.stream[on_device], return_inverse=True)
        busiest = streams[np.argsort(-np.bincount(index, r.duration_ns[on_device]))[:_STREAMS_PER_DEVICE]]
        lanes[on_device & ~np.isin(r.stream, busiest)] = _OTHERS
    return lanes
