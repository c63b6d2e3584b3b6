"""Finds the replays of CUDA graphs of which the file has only some kernels."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from tracegen.analysis.host import Host, joined_events
from tracegen.networks.batches import distinct
from tracegen.traces.arrays import Ints, rows_by
from tracegen.traces.replays import GRAPH_REPLAY

_LEAST_NS = 200_000
"""A shorter loss cannot be told from latency."""


def cut_replays(host: Host) -> Iterator[tuple[int, Ints, int]]:
    """The span and the events of each such replay, and how long its absent kernels take, or 0 if that is unknown.

    Events are numbered with the launches first, and then the copies.
    """
    r, spans = host.recording, host.named(GRAPH_REPLAY)
    if not len(spans):
        return
    replay = np.append(host.replay, host.among(spans, host.copy_thread, host.copy_call_ns))
    inside = np.flatnonzero(replay >= 0)
    events = {span: inside[at] for span, at in rows_by(replay[inside]).items()}
    cut = _with_gaps(host, replay)
    if len(cut) > max(len(events) / 4, 1):  # the profiler loses kernels of graphs throughout
        cut = set(events)
    cut |= {span for span, rows in events.items() if rows[0] >= len(r)}  # only copies and memsets are left
    for span, missing in (dict(_parts_of_others(host)) | dict.fromkeys(cut, 0)).items():
        yield span, events[span], missing


def _with_gaps(host: Host, replay: Ints) -> set[int]:
    """The replays in whose middle the GPU ran nothing, although their call had returned."""
    start, end, device, *_ = joined_events(host.recording, host.recording.transfers)
    found: set[int] = set()
    for rows in rows_by(device).values():
        rows = rows[np.argsort(start[rows], kind="stable")]
        own = replay[rows[1:]]
        since = np.maximum(np.maximum.accumulate(end[rows])[:-1], host.spans.end_ns[own])
        found.update(own[(own >= 0) & (own == replay[rows[:-1]]) & (start[rows[1:]] - since > _LEAST_NS)].tolist())
    return found


def _parts_of_others(host: Host) -> Iterator[tuple[int, int]]:
    """The replays that ran a part of another's kernels, and how much longer the other's took.

    Each is held against the largest replay that has its first kernel. A smaller graph may look the same.
    """
    r, launches = host.recording, np.flatnonzero(host.replay >= 0)
    replays = list(rows_by(host.replay[launches]).values())
    if len(set(map(len, replays))) < 2:
        return
    kernel = distinct(np.column_stack([r.device[launches], r.name_id[launches], r.shape[launches, :3]]))
    duration = r.end_ns[launches] - r.start_ns[launches]
    alike: dict[bytes, list[Ints]] = {}
    for rows in sorted(replays, key=len, reverse=True):
        alike.setdefault(np.sort(kernel[rows]).tobytes(), []).append(rows)
    largest: dict[int, tuple[Counter[int], int]] = {}
    for group in alike.values():
        counts, time = Counter(kernel[group[0]].tolist()), min(int(duration[rows].sum()) for rows in group)
        for key in counts:
            largest.setdefault(key, (counts, time))
        whole, whole_time = largest[kernel[group[0][0]]]
        if whole is not counts and all(n <= whole[key] for key, n in counts.items()):
            for rows in group:
                if (missing := whole_time - int(duration[rows].sum())) > _LEAST_NS:
                    yield int(host.replay[launches[rows[0]]]), missing
