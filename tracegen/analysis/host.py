"""Looks things up in what the CPU did: spans by name, the calls behind launches, and each process's training thread."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tracegen.traces.arrays import NO_TIME, Floats, Ints, SpanLabel, no_ints, rows_by
from tracegen.traces.recording import Recording, Transfers
from tracegen.traces.replays import CAPTURED, GRAPH_REPLAY

STEP_MARK = re.compile(r"ProfilerStep#(\d{1,18})$")
OPTIMIZER = re.compile(r"Optimizer\.")
OPTIMIZER_STEP = re.compile(r"Optimizer\.step")
AUTOGRAD = re.compile(r"autograd::engine::evaluate_function")
AUTOGRAD_NODE = re.compile(r"torch::autograd::|\w+Backward\d*$")
"""Before PyTorch 1.10, a profile has only the nodes, and no `evaluate_function` around them."""
BACKWARD = re.compile(f"{AUTOGRAD.pattern}|{AUTOGRAD_NODE.pattern}")

_LEAST_RUN = 5
"""A thread takes turns with another if it makes this many launches in a row, on average."""
_TIMES_AT_ONCE = 2048


class Host:
    """A Recording's spans, and the thread and time of the call behind each launch and copy.

    Spans are searched by keys of the form `group * size + span`. They are in start order, so one binary search in
    sorted keys finds the span of a group, such as a thread, that starts next to a given time.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording, self.spans = recording, recording.spans
        processes = [thread.process for thread in recording.threads]
        # The last entry of each table by thread serves the thread -1, which stands for unknown.
        self.process_of: Ints = np.unique([*processes, ""], return_inverse=True)[1]
        self.thread, self.call_ns = calls_of(recording)
        self.copy_thread, self.copy_call_ns = calls_of(recording.transfers)
        self.process = self.process_of[self.thread]
        self._size = len(self.spans) + 1
        self._named: dict[re.Pattern[str], Ints] = {}
        self._named_by_process: dict[re.Pattern[str], dict[int, Ints]] = {}

    def processes(self) -> Iterator[tuple[int, Ints]]:
        """Yield each process that has launches, with their indices."""
        return iter(self._launches_by_process.items())

    @cached_property
    def _launches_by_process(self) -> dict[int, Ints]:
        return rows_by(self.process)

    def by_process(self, spans: Ints) -> dict[int, Ints]:
        """These spans, divided among the processes that have any of them."""
        return {key: spans[at] for key, at in rows_by(self.process_of[self.spans.thread_id[spans]]).items()}

    def where(self, fits: Callable[[SpanLabel], object]) -> Ints:
        """The indices of the spans whose label fits, in start order."""
        labels = np.array([bool(fits(label)) for label in self.spans.labels], bool)
        return np.flatnonzero(labels.take(self.spans.label_id)) if labels.any() else no_ints()

    def named(self, pattern: re.Pattern[str], process: int | None = None) -> Ints:
        """The indices of the spans whose names start with `pattern`, in one process or in all.

        The kind does not matter, since old profiles give ranges as operators.
        """
        if pattern not in self._named:
            self._named[pattern] = self.where(lambda label: pattern.match(label.name[:200]))
        if process is None:
            return self._named[pattern]
        if pattern not in self._named_by_process:
            self._named_by_process[pattern] = self.by_process(self._named[pattern])
        return self._named_by_process[pattern].get(process, no_ints())

    def outermost(self, spans: Ints) -> Ints:
        """Those of these spans that lie inside no other of them on their thread, in start order."""
        return np.sort(self._keys(spans, self.spans.thread_id[spans], level=0) % self._size)

    def depth(self, spans: Ints, thread: Ints, at: Ints) -> Ints:
        """For each thread and each span of `at`, how many of `spans` are open on that thread where it starts."""
        base, asked = (
            self.spans.thread_id[spans].astype(np.int64) * self._size,
            thread.astype(np.int64) * self._size + at,
        )
        opened, closed = np.sort(base + spans), np.sort(base + self._next(self.spans.end_ns[spans], "left"))
        return np.maximum(np.searchsorted(opened, asked) - np.searchsorted(closed, asked, "right"), 0)

    def name(self, span: Any) -> str:
        """The name of the span with this index."""
        return self.spans.labels[self.spans.label_id[span]].name

    def among(self, spans: Ints, thread: Ints, call_ns: Ints) -> Ints:
        """For each call, the one of these spans that starts at its time on its thread, or -1."""
        if not len(spans):
            return np.full(len(thread), -1)
        keys, base = self._keys(spans, self.spans.thread_id[spans]), thread.astype(np.int64) * self._size
        span = keys.take(np.searchsorted(keys, base + self._next(call_ns, "left")), mode="clip") - base
        on_thread = (span >= 0) & (span < self._size)
        return np.where(on_thread & (self.spans.start_ns.take(span, mode="clip") == call_ns), span, -1)

    def enclosing(self, launches: Ints, label: Ints, level: int) -> Ints:
        """For each of these launches, the span with its `label` that was open on its thread at its call, or -1.

        The span is the one that lies inside exactly `level` others with that label. For a launch of a paired replay,
        the captured calls come first.
        """
        r, span = self.recording, self._enclosing(self.thread[launches], self.call_ns[launches], label, level)
        if r.captured_ns is None or CAPTURED not in r.threads:
            return span
        thread = np.full(len(launches), r.threads.index(CAPTURED))
        captured = self._enclosing(thread, r.captured_ns[launches], label, level)
        return np.where(captured >= 0, captured, span)

    def _enclosing(self, thread: Ints, called: Ints, label: Ints, level: int) -> Ints:
        s = self.spans
        spans = np.flatnonzero((np.bincount(label, minlength=len(s.labels)) > 0)[s.label_id])
        keys = self._keys(spans, s.thread_id[spans].astype(np.int64) * len(s.labels) + s.label_id[spans], level)
        base = (thread.astype(np.int64) * len(s.labels) + label) * self._size
        at = np.searchsorted(keys, base + self._next(called, "right")) - 1
        span = (np.append(keys, -1)[at] - base).clip(-1)  # negative if the key is of an earlier group
        return np.where((called > NO_TIME) & (s.end_ns[span] >= called), span, -1)

    def count_inside(self, outer: Ints, *kinds: Ints) -> Iterator[Ints]:
        """For each of `kinds`, how many of its outermost spans lie inside each of the `outer` spans."""
        # Spans are sorted outermost first, so those inside one follow it until the first that starts at its end.
        base = self.spans.thread_id[outer].astype(np.int64) * self._size
        low, high = base + outer, base + self._next(self.spans.end_ns[outer], "left")
        for spans in kinds:
            keys = self._keys(spans, self.spans.thread_id[spans], level=0)
            yield np.searchsorted(keys, high) - np.searchsorted(keys, low)

    def _keys(self, spans: Ints, group: NDArray[np.integer], level: int | None = None) -> Ints:
        """The sorted keys of these spans, or only of those that lie inside exactly `level` others of their group."""
        # NumPy sorts narrow integers by radix, which is much faster.
        order = np.argsort(group.astype(np.min_scalar_type(group.max(initial=0))), kind="stable")
        base = group.astype(np.int64) * self._size
        keys = (base + spans)[order]
        if level is None:
            return keys
        reach = (base + self._next(self.spans.end_ns[spans], "left"))[order]
        while True:
            outer = keys >= np.r_[0, np.maximum.accumulate(reach)][:-1]
            if not level:
                return keys[outer]
            keys, reach, level = keys[~outer], reach[~outer], level - 1

    def _next(self, times: Ints, side: Literal["left", "right"]) -> Ints:
        """The first span that starts at each time or later, or with `right` only later."""
        starts, found = self.spans.start_ns, np.empty(len(times), np.int64)
        # The times are nearly in order, so a run of them is searched in a stretch of spans that fits the cache.
        for first in range(0, len(times), _TIMES_AT_ONCE):
            run = times[first : first + _TIMES_AT_ONCE]
            low, high = np.searchsorted(starts, [run.min(), run.max()], side)
            found[first : first + _TIMES_AT_ONCE] = low + np.searchsorted(starts[low:high], run, side)
        return found

    @cached_property
    def replay(self) -> Ints:
        """For each launch, the span of the graph replay that ran it, or -1."""
        return self.among(self.named(GRAPH_REPLAY), self.thread, self.call_ns)

    @cached_property
    def is_paired(self) -> NDArray[np.bool_]:
        """Whether each launch has its operators from the capture of its graph."""
        times = self.recording.captured_ns
        return np.zeros(len(self.thread), bool) if times is None else times > NO_TIME

    @cached_property
    def ranges(self) -> Ints:
        """The indices of the ranges, in start order."""
        return self.where(lambda label: label.kind == "range")

    @cached_property
    def is_autograd(self) -> NDArray[np.bool_]:
        """Whether autograd worked on each thread."""
        return self._per_thread(BACKWARD) > 0

    @cached_property
    def leader(self) -> Ints:
        """For each thread, the thread whose ranges its launches also lie in, or -1.

        That is its process's training thread: the one with the profiler's steps or the optimiser's calls. Where a
        process has neither, it is the launching thread that spends the longest in ranges. That one leads only
        autograd's threads and those that take turns with it, since others may serve requests of their own.
        """
        trains, threads = self._per_thread(STEP_MARK, OPTIMIZER), np.arange(len(self.process_of))
        trainer = self._best_thread(np.flatnonzero(trains), trains)
        leader = np.where(trains > 0, -1, trainer)
        rows = np.flatnonzero((self.call_ns > NO_TIME) & (trainer[self.thread] < 0))
        launches = np.bincount(self.thread[rows], minlength=len(threads))
        if np.count_nonzero(launches) < 2 or not len(self.ranges):
            return leader
        main = self._best_thread(np.flatnonzero(launches), self._time_in_ranges(), ~self.is_autograd)
        callers = self.thread[rows[np.lexsort((self.call_ns[rows], self.process[rows]))]]
        turns = np.unique(np.cumsum(callers == main[callers]) * len(threads) + callers)
        runs = np.bincount(turns % len(threads), minlength=len(threads))
        led = (launches > 0) & (main != threads) & (self.is_autograd | (launches >= _LEAST_RUN * runs))
        return np.where(led, main, leader)

    def _best_thread(self, threads: Ints, *merits: NDArray[Any]) -> Ints:
        """For each thread, the best of `threads` in its process, or -1. The last of the merits counts most."""
        ranked = threads[np.lexsort((-threads, *(merit[threads] for merit in merits)))][::-1]
        processes, first = np.unique(self.process_of[ranked], return_index=True)
        best = np.full(len(self.process_of), -1)
        best[processes] = ranked[first]
        return best[self.process_of]

    def _per_thread(self, *patterns: re.Pattern[str]) -> Ints:
        rows = np.concatenate([self.named(pattern) for pattern in patterns])
        return np.bincount(self.spans.thread_id[rows], minlength=len(self.process_of))

    def _time_in_ranges(self) -> Floats:
        rows, spans = self.outermost(self.ranges), self.spans
        time = np.minimum(spans.end_ns[rows], self.call_ns.max()) - spans.start_ns[rows]
        return np.bincount(spans.thread_id[rows], time.clip(0), len(self.process_of)).astype(float)


def joined_events(*parts: Recording | Transfers) -> Iterator[Ints]:
    """The start, end and device of these launches and copies, and the thread and time of their calls."""
    return map(np.concatenate, zip(*((p.start_ns, p.end_ns, p.device, *calls_of(p)) for p in parts), strict=True))


def calls_of(events: Recording | Transfers) -> tuple[Ints, Ints]:
    """The thread and the time of each event's call, which are -1 and `NO_TIME` where unknown."""
    if events.thread_id is None or events.call_ns is None:
        return np.full(len(events), -1), np.full(len(events), NO_TIME)
    return events.thread_id, events.call_ns
