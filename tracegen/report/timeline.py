"""Packs launches and copies for the page's timeline, which `templates/timeline.js` draws."""

import base64
from typing import Any

import numpy as np
from isal import igzip

from tracegen.labels.demangling import short_name
from tracegen.labels.taxonomy import L2
from tracegen.report.page import COLOURS
from tracegen.traces.launches import ROWS, SOURCES, Launches
from tracegen.traces.recording import Ints

_STREAMS_PER_DEVICE = 6
_COPIES, _OTHERS = -1, -2


def timeline_data(launches: Launches) -> dict[str, Any]:
    """Return the JSON data of the timeline: a lane per stream, and columns with an item per launch or copy.

    Items are sorted by lane, then by start. Each column is a gzipped little-endian array in base64.
    """
    r, moves = launches.recording, launches.recording.transfers
    kinds, kind_id = np.unique(moves.kind, return_inverse=True)
    none = np.zeros(len(moves), np.int64)
    places = {("", ""): 0}
    place_of = [
        places.setdefault((operator, context.modules[-1] if context.modules else ""), len(places))
        for operator, context in zip(launches.operators, r.contexts, strict=True)
    ]
    start = np.concatenate([r.start_ns, moves.start_ns]) - r.start_ns.min()
    device, lane = np.concatenate([r.device, moves.device]), np.concatenate([_streams(launches), none + _COPIES])
    order = np.lexsort((start, lane, lane < 0, device))
    device, lane = device[order], lane[order]
    firsts = np.flatnonzero(np.concatenate([[True], (np.diff(device) != 0) | (np.diff(lane) != 0)]))
    columns = {
        "gap": (np.diff(start[order], prepend=0), "<f8"),
        "duration": (np.concatenate([r.duration_ns, moves.end_ns - moves.start_ns])[order], "<f8"),
        "name": (np.concatenate([r.name_id, kind_id + len(r.names)])[order], "<u4"),
        "place": (np.concatenate([np.array(place_of)[r.context_id], none])[order], "<u4"),
        "row": (np.concatenate([launches.shown, none + ROWS.index("copies")])[order], "u1"),
        "l2": (np.concatenate([launches.shown_l2 + 1, none])[order], "u1"),
        "source": (np.concatenate([launches.source + 1, none])[order], "u1"),
    }
    titles = {_COPIES: "copies", _OTHERS: "other streams"}
    return {
        "columns": {key: _packed(values.astype(kind).tobytes()) for key, (values, kind) in columns.items()},
        "lanes": [
            {"title": f"GPU {device[i]} " + titles.get(lane[i], f"stream {lane[i]}"), "first": i, "end": end}
            for i, end in zip(firsts.tolist(), [*firsts[1:].tolist(), len(order)], strict=True)
        ],
        "names": [*map(short_name, r.names), *kinds.tolist()],
        "places": list(places),
        "rows": ROWS,
        "colours": [COLOURS[row] for row in ROWS],
        "l2": ["", *L2],
        "sources": ["", *SOURCES],
    }


def _streams(launches: Launches) -> Ints:
    """Each launch's stream; a device's less busy streams share a lane."""
    r, lanes = launches.recording, launches.recording.stream.copy()
    for device in np.unique(r.device):
        own = r.device == device
        streams, index = np.unique(r.stream[own], return_inverse=True)
        busiest = streams[np.argsort(-np.bincount(index, r.duration_ns[own]))[:_STREAMS_PER_DEVICE]]
        lanes[own & ~np.isin(r.stream, busiest)] = _OTHERS
    return lanes


def _packed(data: bytes) -> str:
    return base64.b64encode(igzip.compress(data, mtime=0)).decode()
