"""Ranges across threads, and where on the GPU's timeline each range lies."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tracegen.analysis.host import STEP_MARK, Host
from tracegen.traces.arrays import NO_TIME, Ints
from tracegen.traces.launches import Launches, Marks
from tracegen.traces.recording import Context

_DEEPEST = 32
"""Only so many ranges around one launch count. Ranges that are never closed pile up without end."""


def with_leaders_ranges(launches: Launches, host: Host) -> Launches:
    """Add to each launch's context the ranges that were open on its thread's leader, as `Host.leader` defines it."""
    r = launches.recording
    stacks: dict[tuple[str, ...], int] = {(): 0}
    leader, stack_id = np.where(host.call_ns > NO_TIME, host.leader[host.thread], -1), np.zeros(len(r), np.int64)
    for thread in np.flatnonzero(np.bincount(leader + 1)[1:]):
        rows, led = host.ranges[host.spans.thread_id[host.ranges] == thread], leader == thread
        edges = np.sort(np.concatenate([host.spans.start_ns[rows], host.spans.end_ns[rows]]))
        between = np.searchsorted(edges, host.call_ns[led], "right")
        _, first, index = np.unique(between, return_index=True, return_inverse=True)
        ids = [stacks.setdefault(names, len(stacks)) for names in _open_at(host, rows, host.call_ns[led][first])]
        stack_id[led] = np.array(ids)[index]
    if len(stacks) == 1:
        return launches
    pairs, context_id = np.unique(r.context_id * len(stacks) + stack_id, return_inverse=True)
    outer, (old, added) = list(stacks), (part.tolist() for part in np.divmod(pairs, len(stacks)))
    contexts = tuple(
        Context(context.operators, context.modules, outer[stack] + context.ranges) if stack else context
        for context, stack in zip((r.contexts[i] for i in old), added, strict=True)
    )
    recording = replace(r, context_id=context_id, contexts=contexts)
    return replace(launches, recording=recording, operators=[launches.operators[i] for i in old])


def _open_at(host: Host, rows: Ints, times: Ints) -> Iterator[tuple[str, ...]]:
    """For each of the rising `times`, the names of the spans at `rows` that are open, outermost first."""
    ends, names = host.spans.end_ns[rows].tolist(), [host.spans.labels[i].name for i in host.spans.label_id[rows]]
    active: list[int] = []
    seen = 0
    for time, begun in zip(times.tolist(), np.searchsorted(host.spans.start_ns[rows], times, "right"), strict=True):
        active, seen = [i for i in (*active, *range(seen, begun)) if ends[i] > time][-_DEEPEST:], begun
        yield tuple(names[i] for i in active)


def find_marks(host: Host) -> Marks:
    """Return, for each range and device, the stretch from the first launch in that range to the last."""
    r, spans, parts = host.recording, host.spans, []
    ranges = np.setdiff1d(host.ranges, host.named(STEP_MARK), assume_unique=True)

    def depth_in(thread: int, rows: Ints) -> Ints:
        """How many of the thread's ranges are open where each of the ranges at `rows` starts."""
        of_thread = ranges[spans.thread_id[ranges] == thread]
        closed = np.searchsorted(np.sort(spans.end_ns[of_thread]), spans.start_ns[rows], "right")
        return np.maximum(np.searchsorted(of_thread, rows) - closed, 0)

    for thread in np.flatnonzero(np.bincount(spans.thread_id[ranges])):
        rows = ranges[spans.thread_id[ranges] == thread]
        depth = depth_in(thread, rows) + depth_in(host.leader[thread], rows)
        rows, depth = rows[depth < _DEEPEST], depth[depth < _DEEPEST]
        called = np.flatnonzero((host.thread == thread) | (host.leader[host.thread] == thread))
        called = called[np.argsort(host.call_ns[called], kind="stable")]
        for device in np.unique(r.device[called]):
            launches = called[r.device[called] == device]
            bounds = np.searchsorted(
                host.call_ns[launches], np.column_stack([spans.start_ns[rows], spans.end_ns[rows]])
            )
            if (filled := bounds[:, 0] < bounds[:, 1]).any():
                start, end = (
                    extreme.reduceat(np.append(times[launches], 0), bounds[filled].ravel())[::2]
                    for extreme, times in ((np.minimum, r.start_ns), (np.maximum, r.end_ns))
                )
                parts.append([start, end, np.full(len(start), device), depth[filled], spans.label_id[rows[filled]]])
    if not parts:
        return Marks()
    start, end, device, depth, label = np.concatenate(parts, axis=1)
    used, name_id = np.unique(label, return_inverse=True)
    return Marks(start, end, device, depth, name_id, tuple(spans.labels[i].name for i in used))
