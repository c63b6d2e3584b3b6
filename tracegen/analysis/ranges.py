"""Ranges across threads, and where on the GPU's timeline each range lies."""

from dataclasses import replace

import numpy as np

from tracegen.analysis.host import STEP_MARK, Host
from tracegen.readers.values import Numbering
from tracegen.traces.arrays import NO_TIME, Ints, open_during
from tracegen.traces.launches import Launches, Marks
from tracegen.traces.recording import Context

_DEEPEST = 32
"""Only so many ranges around one launch count. Ranges that are never closed pile up without end."""


def with_leaders_ranges(launches: Launches, host: Host) -> Launches:
    """Add to each launch's context the ranges that were open on its thread's leader, as `Host.leader` defines it."""
    r, spans = launches.recording, host.spans
    stacks = Numbering[tuple[int, ...]]({(): 0})
    leader, stack_id = np.where(host.call_ns > NO_TIME, host.leader[host.thread], -1), np.zeros(len(r), np.int64)
    for thread in np.flatnonzero(np.bincount(leader + 1)[1:]):
        rows, led = host.ranges[spans.thread_id[host.ranges] == thread], leader == thread
        start, end = spans.start_ns[rows], spans.end_ns[rows]
        between = np.searchsorted(np.sort(np.append(start, end)), host.call_ns[led], "right")
        _, first, index = np.unique(between, return_index=True, return_inverse=True)
        times = host.call_ns[led][first]
        around = open_during(start, end - 1, spans.label_id[rows], times, times, _DEEPEST)  # ends are excluded
        stack_id[led] = stacks.of(around)[index]
    if len(stacks) == 1:
        return launches
    pairs, context_id = np.unique(r.context_id * len(stacks) + stack_id, return_inverse=True)
    outer = [tuple(spans.labels[i].name for i in stack) for stack in stacks]
    old, added = (part.tolist() for part in np.divmod(pairs, len(stacks)))
    contexts = tuple(
        Context(context.operators, context.modules, outer[stack] + context.ranges) if stack else context
        for context, stack in zip((r.contexts[i] for i in old), added, strict=True)
    )
    recording = replace(r, context_id=context_id, contexts=contexts)
    return replace(launches, recording=recording, operators=[launches.operators[i] for i in old])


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
