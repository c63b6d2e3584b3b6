"""Finds the times in which a device may have run work that the file lacks."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tracegen.analysis import pauses
from tracegen.analysis.cut_replays import cut_replays
from tracegen.analysis.host import Host, joined_events
from tracegen.analysis.intervals import Intervals
from tracegen.traces.arrays import NO_TIME, Ints, no_ints, rows_by
from tracegen.traces.launches import Launches
from tracegen.traces.recording import Recording, Transfers
from tracegen.traces.replays import GRAPH_REPLAY

_API = r"_*(cuda|cu|hip)\w*?({})\w*$"
_LAUNCH, _COPY, _FILL, _SYNC, _BEGIN_CAPTURE, _END_CAPTURE = (
    re.compile(_API.format(names))
    for names in (
        "Launch(Cooperative|Multi)?Kernel|GraphLaunch|Launch(ByPtr|_|$)", "Memcpy", "Memset",
        "(Device|Stream|Ctx|Thread)Synchronize", "StreamBeginCapture", "StreamEndCapture",
    )
)  # fmt: skip
"""The names of calls. That of a call which failed ends in a remark, and fits none."""
_NEVER = 2**62
_NONE = np.full((2, 1), _NEVER)
"""The start and end that close a list of intervals, so that every search finds one."""
_LATENCY_NS = 50_000
"""Queued work that starts later than this, or a synchronisation that returns later, has waited for something."""
_BACKLOG_NS = 1_000_000
"""A stream's first event that waits longer than this is queued behind other work, and not merely slow to start."""
_FOUND: WeakKeyDictionary[Launches, dict[int, Intervals]] = WeakKeyDictionary()
"""The summary, the page and Perfetto's trace share one search."""


def unrecorded(launches: Launches) -> dict[int, Intervals]:
    """For each device, the times in which it may have run absent work, also beside the events that the file has.

    Only calls between a process's first and last recorded one count, so the Recording may be a part of a profile.
    """
    if launches not in _FOUND:
        timed = "end_to_end" not in launches.recording.provenance.flags
        _FOUND[launches] = _find(Host(launches.recording), launches.schedule.others) if timed else {}
    return _FOUND[launches]


def _find(host: Host, others: Transfers) -> dict[int, Intervals]:
    r, s = host.recording, host.spans
    events, found = _Events(r, r.transfers, r.graphs, others), defaultdict(list)
    queueing = np.sort(np.concatenate([host.named(name) for name in (_LAUNCH, _COPY, _FILL)]), kind="stable")
    absent, operators = _without_events(host, queueing, events), pauses.Operators(host)
    captures = list(pauses.between_captures(host))
    waits = host.named(_SYNC)
    syncs = {
        thread: np.hstack([[s.start_ns[waits[at]], s.end_ns[waits[at]]], _NONE])
        for thread, at in rows_by(s.thread_id[waits]).items()
    }
    cut = defaultdict(list)
    for span, replay, missing_ns in cut_replays(host):
        cut[int(host.process_of[s.thread_id[span]])].append((span, replay, missing_ns))
    queued, lost, none = host.by_process(queueing), host.by_process(absent), no_ints()
    for process, rows in rows_by(host.process_of[events.thread[: len(events.thread) - len(others)]]).items():
        if not len(rows := rows[events.called[rows] > NO_TIME]):
            continue
        queue = _Process(host, events, rows, syncs)
        calls = np.sort(np.append(s.start_ns[queued.get(process, none)], events.called[rows]), kind="stable")
        spans = _that_ran(host, process, lost.get(process, none))
        spans = np.union1d(spans, operators.without_calls(process, calls))
        spans = spans[(s.start_ns[spans] > events.called[rows].min()) & (s.start_ns[spans] < events.called[rows].max())]
        for thread, at in rows_by(s.thread_id[spans]).items():
            for device, times in queue.absent(thread, s.start_ns[spans[at]]).items():
                found[device].append(times)
        for span, replay, missing_ns in cut[process]:
            found[device := int(events.device[replay[0]])].append(queue.holes(span, replay, missing_ns))
            if not missing_ns and span == host.named(GRAPH_REPLAY, process)[0]:  # then earlier ones lost some too
                earlier = events.uncalled.get(device, _NONE[0])
                earlier = earlier[earlier < events.start[replay].min()]
                found[device].append(np.array([earlier[:1], earlier[-1:]]))
        for device, times in queue.backlogs(queueing):
            found[device].append(times)
        paused = [*captures, *pauses.among_steps(host, process, rows[rows < len(r)], calls)]
        for device in queue.devices if paused else ():
            found[device].append(queue.paused(device, *np.array(paused).T))
    return {device: Intervals.of(*np.hstack(parts)) for device, parts in found.items()}


class _Events:
    """All that ran on the GPUs."""

    def __init__(self, *parts: Recording | Transfers) -> None:
        self.start, self.end, self.device, self.thread, self.called = joined_events(*parts)
        self.stream = np.concatenate([part.stream for part in parts])
        rows = np.flatnonzero(self.called == NO_TIME)
        self.uncalled = {
            device: np.sort(np.append(self.start[rows[at]], _NEVER))
            for device, at in rows_by(self.device[rows]).items()
        }
        """For each device, the starts of the events whose calls are unknown."""


def _without_events(host: Host, calls: Ints, events: _Events) -> Ints:
    """Those of `calls` to which no event belongs. A runtime's call and the driver's inside it are one."""
    s, has_event = host.spans, np.zeros(len(host.spans) + 1, bool)
    has_event[host.among(calls, events.thread, events.called)] = True
    if has_event[calls].all():
        return no_ints()
    calls = calls[np.argsort(s.thread_id[calls], kind="stable")]
    start, end = s.start_ns[calls], s.end_ns[calls]
    inner = (np.diff(s.thread_id[calls]) == 0) & (end[1:] <= end[:-1]) & (start[1:] <= end[:-1])
    outer = np.flatnonzero(np.r_[True, ~inner])
    return np.sort(calls[outer[~np.logical_or.reduceat(has_event[calls], outer)]])


def _that_ran(host: Host, process: int, calls: Ints) -> Ints:
    """Of one process's calls without events, those that ran something.

    Calls during a stream's capture did not. A memset is often empty, and so may a copy be, unless events were lost.
    """
    if not len(calls):
        return calls
    begun = host.named(_BEGIN_CAPTURE, process)
    switches = np.union1d(begun, host.named(_END_CAPTURE, process))
    depth = np.r_[0, np.where(np.isin(switches, begun), 1, -1).cumsum()]
    # The profile may start during a capture, and a capture that fails may never end.
    calls = calls[(depth == depth.min())[switches.searchsorted(calls)]]
    launches = np.isin(calls, host.named(_LAUNCH))
    lossy = launches.any() or "copies_dropped" in host.recording.provenance.flags
    return calls[launches | (np.isin(calls, host.named(_COPY)) & lossy)]


class _Process:
    """The recorded events of one process, which bound the time of those that are absent."""

    def __init__(self, host: Host, events: _Events, rows: Ints, syncs: dict[int, Ints]) -> None:
        self._host, self._events, self._rows, self._syncs = host, events, rows, syncs
        self._streams: dict[tuple[int, int], tuple[Ints, Ints, Ints]] = {}

    @cached_property
    def devices(self) -> dict[int, Ints]:
        """The events of each device, in the order of their calls."""
        rows = self._rows[np.argsort(self._events.called[self._rows], kind="stable")]
        return {device: rows[at] for device, at in rows_by(self._events.device[rows]).items()}

    @cached_property
    def _threads(self) -> dict[int, Ints]:
        return {thread: self._rows[at] for thread, at in rows_by(self._events.thread[self._rows]).items()}

    def absent(self, thread: int, times: Ints) -> dict[int, Ints]:
        """For each device, [2, intervals] in which the work may have run that `thread` queued at these times.

        A call does not name its device. If the thread does not show it either, it is one whose next event had to wait.
        """
        own = self._threads.get(thread, no_ints())
        if not len(own) and self._host.is_autograd[thread]:
            own = self._threads.get(int(self._host.leader[thread]), own)
        streams, sync = self._busiest_streams(own) or self._all_streams, self._next_sync(thread, times)
        bounds = {device: self._bounds(device, stream, times, *sync) for device, stream in streams.items()}
        any_waited = np.any([waited for _, waited in bounds.values()], axis=0)
        return {
            device: np.hstack([*edges[:, :, waited | (~any_waited & (len(own) > 0))]])
            for device, (edges, waited) in bounds.items()
        }

    def paused(self, device: int, start: Ints, end: Ints) -> Ints:
        """[2, intervals]: these pauses, and the waits of the next events for what was queued during them."""
        e, rows = self._events, self.devices[device]
        following = rows.take(e.called[rows].searchsorted(end), mode="clip")
        following = following[(e.called[following] >= end) & (e.start[following] - e.called[following] > _LATENCY_NS)]
        return np.hstack([[start, end], [e.called[following], e.start[following]]])

    def backlogs(self, queueing: Ints) -> Iterator[tuple[int, Ints]]:
        """Each device and [2, 1] interval in which a stream was finishing work from before the profile.

        Its first event was then queued early in the profile, and waited while no recorded event ran.
        """
        e, begin = self._events, self._events.called[self._rows].min()
        for device, rows in self.devices.items():
            firsts = rows[np.unique(e.stream[rows], return_index=True)[1]]
            firsts = firsts[e.start[firsts] - e.called[firsts] > np.maximum(e.called[firsts] - begin, _BACKLOG_NS)]
            for row, span in zip(firsts, self._host.among(queueing, e.thread[firsts], e.called[firsts]), strict=True):
                if span >= 0 and (earlier := e.start < e.start[row]).any():
                    since = max(e.end[earlier].max(), self._host.spans.end_ns[span])
                    if e.start[row] - since > _BACKLOG_NS:
                        yield device, np.array([[since], [e.start[row]]])

    def holes(self, span: int, replay: Ints, missing_ns: int) -> Ints:
        """[2, intervals]: the waits in, before and after a replay's events, if they have room for `missing_ns`."""
        e, first = self._events, replay[0]
        device, called, ran = int(e.device[first]), e.called[first], Intervals.of(e.start[replay], e.end[replay])
        queued, reach = self._reach[device]
        before, after = queued.searchsorted(called), queued.searchsorted(called, "right")
        # What waits for the replay's end is the next event, or a synchronisation before that one's call.
        waits, until = self._next_sync(int(e.thread[first]), np.array([called]))[:, 0]
        if after < len(queued) and queued[after] < waits:
            waits, until = queued[after], e.start[self.devices[device][after]]
        if until - waits <= _LATENCY_NS:
            until = waits = reach[after]
        holes = np.array([np.r_[reach[before], ran.end].clip(self._host.spans.end_ns[span]), np.r_[ran.start, until]])
        waited = holes[1] - np.r_[holes[0, :-1], max(holes[0, -1], waits)]
        kept = waited > _LATENCY_NS
        if missing_ns:
            return holes[:, kept & (2 * waited[kept].sum() > missing_ns)]
        # Its stream also waited beside other streams' events.
        calls, starts, stalls = self._stream(device, int(e.stream[first]))
        following = min(starts[calls.searchsorted(called, "right")] + 1, _NEVER)
        return np.hstack([holes[:, kept], stalls[:, slice(*stalls[1].searchsorted([ran.start[0], following]))]])

    def _busiest_streams(self, rows: Ints) -> dict[int, int]:
        """For each device, the stream with the most of these events."""
        e, busiest = self._events, {}
        for device, at in rows_by(e.device[rows]).items():
            streams, counts = np.unique(e.stream[rows[at]], return_counts=True)
            busiest[device] = int(streams[counts.argmax()])
        return busiest

    @cached_property
    def _all_streams(self) -> dict[int, int]:
        return self._busiest_streams(self._rows)

    def _bounds(
        self, device: int, stream: int, times: Ints, sync_start: Ints, sync_end: Ints
    ) -> tuple[Ints, NDArray[np.bool_]]:
        """[3, 2, times]: three intervals for the work queued at each time, and whether anything waited for it.

        On `stream`, it ran between that stream's events, and before the next synchronisation returned. On another
        stream, it may be what the stream next waited for, or that synchronisation after all recorded events.
        """
        called, start, stalls = self._stream(device, stream)
        at = called.searchsorted(times, "right")
        since, until = np.maximum(times, start[at - 1]), np.minimum(start[at], sync_end)
        # An event whose call is unknown may be that of one of the last calls.
        uncalled = self._events.uncalled.get(device, _NONE[0])
        first = uncalled.searchsorted(since)
        explained = uncalled.searchsorted(until) - first >= times.searchsorted(called[at]) - np.arange(len(times))
        until = np.where(explained, since, until)
        queued, reach = self._reach[device]
        drained = np.maximum(sync_start, reach[queued.searchsorted(sync_start)])
        late = ~explained & (sync_end - drained > _LATENCY_NS)
        stalled, resumed = stalls[:, stalls[0].searchsorted(since)]
        edges = [[since, until], [drained, np.where(late, sync_end, drained)]]
        edges.append([stalled, np.where(explained, stalled, np.minimum(resumed, sync_end))])
        waited = (at < len(called) - 1) & (start[at] - called[at] > _LATENCY_NS)
        return np.array(edges), waited

    def _stream(self, device: int, stream: int) -> tuple[Ints, Ints, Ints]:
        """The calls and starts of a stream's events, and [2, intervals] in which one was queued and did not start."""
        if (device, stream) not in self._streams:
            e, rows = self._events, self.devices[device]
            for key, at in rows_by(e.stream[rows]).items():
                called, start, end = (np.r_[-_NEVER, x[rows[at]], _NEVER] for x in (e.called, e.start, e.end))
                waits = np.array([np.maximum.accumulate(np.maximum(called[1:], end[:-1])), start[1:]])
                self._streams[device, key] = (
                    called,
                    start,
                    np.hstack([waits[:, waits[1] - waits[0] > _LATENCY_NS], _NONE]),
                )
        return self._streams[device, stream]

    def _next_sync(self, thread: int, times: Ints) -> Ints:
        """[2, times]: the start and end of the next synchronisation by this thread or its leader."""
        own, led = (self._syncs.get(i, _NONE) for i in (thread, int(self._host.leader[thread])))
        own, led = (edges[:, edges[0].searchsorted(times)] for edges in (own, led))
        return np.where(own[0] <= led[0], own, led)

    @cached_property
    def _reach(self) -> dict[int, tuple[Ints, Ints]]:
        """For each device, the calls of its events, and the latest end among the events before each."""
        e = self._events
        return {
            device: (e.called[rows], np.maximum.accumulate(np.r_[-_NEVER, e.end[rows]]))
            for device, rows in self.devices.items()
        }
