"""Ranges across threads, and where on the GPU's timeline each range lies."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from tracegen.analysis.host import STEP_MARK, Host, joined_events
from tracegen.readers.values import Numbering
from tracegen.traces.arrays import NO_TIME, Ints, open_during, rows_by
from tracegen.traces.launches import Launches, Marks
from tracegen.traces.recording import Context

_DEEPEST = 32
"""Only so many ranges around one launch count. Ranges that are never closed pile up without end."""


def with_leaders_ranges(launches: Launches, host: Host) -> Launches:
    """Add to each launch's context the ranges that were open on its thread's leader, as `Host.leader` defines it."""
    r, spans = launches.recording, host.spans
    stack_id, stacks = _open_ranges(host, host.leader[host.thread], host.call_ns)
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


def copies_by_range(host: Host) -> dict[str, tuple[int, int]]:
    """For each name of a range, the number and the summed time of the copies and memsets that were called in it."""
    moves, labels = host.recording.transfers, host.spans.labels
    (own, own_stacks), (led, led_stacks) = (
        _open_ranges(host, thread, host.copy_call_ns) for thread in (host.copy_thread, host.leader[host.copy_thread])
    )
    pairs, index, counts = np.unique(own * len(led_stacks) + led, return_inverse=True, return_counts=True)
    times = np.bincount(index, moves.end_ns - moves.start_ns)
    totals: dict[str, tuple[int, int]] = defaultdict(lambda: (0, 0))
    for pair, count, ns in zip(pairs.tolist(), counts.tolist(), times.tolist(), strict=True):
        stack = own_stacks[pair // len(led_stacks)] + led_stacks[pair % len(led_stacks)]
        for name in dict.fromkeys(labels[i].name for i in stack):
            totals[name] = totals[name][0] + count, totals[name][1] + round(ns)
    return dict(totals)


def _open_ranges(host: Host, threads: Ints, call_ns: Ints) -> tuple[Ints, list[tuple[int, ...]]]:
    """For each call, an index into the stacks of the labels of the ranges that were open then on its thread."""
    spans, stacks, stack_id = host.spans, Numbering[tuple[int, ...]]({(): 0}), np.zeros(len(threads), np.int64)
    ranges = rows_by(spans.thread_id[host.ranges])
    for thread, calls in rows_by(np.where(call_ns > NO_TIME, threads, -1)).items():
        if thread not in ranges:
            continue
        rows = host.ranges[ranges[thread]]
        start, end = spans.start_ns[rows], spans.end_ns[rows]
        between = np.searchsorted(np.sort(np.append(start, end)), call_ns[calls], "right")
        _, first, index = np.unique(between, return_index=True, return_inverse=True)
        times = call_ns[calls][first]
        around = open_during(start, end - 1, spans.label_id[rows], times, times, _DEEPEST)  # ends are excluded
        stack_id[calls] = stacks.of(around)[index]
    return stack_id, list(stacks)


def find_marks(host: Host) -> Marks:
    """Return, for each range and device, the stretch from the first launch or copy in that range to the last."""
    r, spans = host.recording, host.spans
    ranges = np.setdiff1d(host.ranges, host.named(STEP_MARK), assume_unique=True)
    if not len(ranges):
        return Marks()
    thread = spans.thread_id[ranges].astype(np.int64)
    depth = host.depth(ranges, thread, ranges) + host.depth(ranges, host.leader[thread], ranges)
    ranges, thread, depth = (column[depth < _DEEPEST] for column in (ranges, thread, depth))
    # An event counts for its thread and for that one's leader. A lane is a thread's events on one device.
    start_ns, end_ns, device, caller, call_ns = joined_events(r, r.transfers)
    owner, n = np.append(caller, host.leader[caller]), len(caller)
    events, owner = np.flatnonzero(owner >= 0) % n, owner[owner >= 0].astype(np.int64)
    devices, device = np.unique(device, return_inverse=True)
    lanes, lane = np.unique(owner * len(devices) + device[events], return_inverse=True)
    calls = np.sort(call_ns)
    keys = lane * (n + 1) + np.searchsorted(calls, call_ns)[events]
    order = np.argsort(keys, kind="stable")
    lane, at = _pairs(lanes // len(devices), thread)
    times = np.column_stack([spans.start_ns[ranges[at]], spans.end_ns[ranges[at]]])
    bounds = np.searchsorted(keys[order], lane[:, None] * (n + 1) + np.searchsorted(calls, times))
    if not (filled := bounds[:, 0] < bounds[:, 1]).any():
        return Marks()
    start, end = (
        extreme.reduceat(np.append(edges[events[order]], 0), bounds[filled].ravel())[::2]
        for extreme, edges in ((np.minimum, start_ns), (np.maximum, end_ns))
    )
    used, name_id = np.unique(spans.label_id[ranges[at[filled]]], return_inverse=True)
    device = devices[lanes[lane[filled]] % len(devices)]
    return Marks(start, end, device, depth[at[filled]], name_id, tuple(spans.labels[i].name for i in used))


def _pairs(left: Ints, right: Ints) -> tuple[Ints, Ints]:
    """The indices into `left` and `right` of every pair of equal values, in order."""
    order = np.argsort(right, kind="stable")
    first, end = (np.searchsorted(right[order], left, side) for side in ("left", "right"))
    at = np.repeat(np.arange(len(left)), end - first)
    return at, order[np.arange(len(at)) + (end - np.cumsum(end - first))[at]]
