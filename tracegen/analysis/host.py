"""Looks things up in what the CPU did: spans by name, the calls behind launches, and each process's training thread."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tracegen.traces.arrays import NO_TIME, Ints, SpanLabel, no_ints
from tracegen.traces.binning import covered_before
from tracegen.traces.recording import Recording, Transfers

STEP_MARK = re.compile(r"ProfilerStep#(\d{1,18})$")
OPTIMIZER = re.compile(r"Optimizer\.")
OPTIMIZER_STEP = re.compile(r"Optimizer\.step")
AUTOGRAD = re.compile(r"autograd::engine::evaluate_function")
AUTOGRAD_NODE = re.compile(r"torch::autograd::|\w+Backward\d*$")
"""Before PyTorch 1.10, a profile has only the nodes, and no `evaluate_function` around them."""
GRAPH_REPLAY = re.compile(r"(cuda|cu|hip)GraphLaunch")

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
        self.thread, self.call_ns = _calls_of(recording)
        self.copy_thread, self.copy_call_ns = _calls_of(recording.transfers)
        self.process = self.process_of[self.thread]
        self._size = len(self.spans) + 1
        self._named: dict[re.Pattern[str], Ints] = {}

    def processes(self) -> Iterator[tuple[int, Ints]]:
        """Yield each process that has launches, with their indices."""
        for process in np.flatnonzero(np.bincount(self.process)).tolist():
            yield process, np.flatnonzero(self.process == process)

    def where(self, fits: Callable[[SpanLabel], object]) -> Ints:
        """The indices of the spans whose label fits, in start order."""
        labels = np.array([bool(fits(label)) for label in self.spans.labels], bool)
        return np.flatnonzero(labels[self.spans.label_id]) if labels.any() else no_ints()

    def named(self, pattern: re.Pattern[str], process: int | None = None) -> Ints:
        """The indices of the spans whose names start with `pattern`, in one process or in all.

        The kind does not matter, since old profiles give ranges as operators.
        """
        if pattern not in self._named:
            self._named[pattern] = self.where(lambda label: pattern.match(label.name[:200]))
        rows = self._named[pattern]
        return rows if process is None else rows[self.process_of[self.spans.thread_id[rows]] == process]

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

        The span is the one that lies inside exactly `level` others with that label.
        """
        s, called = self.spans, self.call_ns[launches]
        spans = np.flatnonzero((np.bincount(label, minlength=len(s.labels)) > 0)[s.label_id])
        keys = self._keys(spans, s.thread_id[spans].astype(np.int64) * len(s.labels) + s.label_id[spans], level)
        base = (self.thread[launches].astype(np.int64) * len(s.labels) + label) * self._size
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
    def ranges(self) -> Ints:
        """The indices of the ranges, in start order."""
        return self.where(lambda label: label.kind == "range")

    @cached_property
    def is_autograd(self) -> NDArray[np.bool_]:
        """Whether autograd worked on each thread."""
        return self._per_thread(AUTOGRAD, AUTOGRAD_NODE) > 0

    @cached_property
    def leader(self) -> Ints:
        """For each thread, the thread whose ranges its launches also lie in, or -1.

        That is its process's training thread: the one with the profiler's steps or the optimiser's calls. Where a
        process has neither, it is the launching thread that spends the longest in ranges. That one leads only
        autograd's threads and those that take turns with it, since others may serve requests of their own.
        """
        leader, trains = np.full(len(self.process_of), -1), self._per_thread(STEP_MARK, OPTIMIZER)
        for process, launches in self.processes():
            threads = np.flatnonzero(self.process_of == process)
            if trains[threads].any():
                leader[threads[trains[threads] == 0]] = threads[trains[threads].argmax()]
                continue
            launches = launches[self.call_ns[launches] > NO_TIME]
            callers = self.thread[launches[np.argsort(self.call_ns[launches], kind="stable")]]
            threads = np.flatnonzero(np.bincount(callers))
            if len(threads) < 2 or not len(self.ranges):
                continue
            main = max(threads, key=lambda thread: (not self.is_autograd[thread], self._time_in_ranges(thread)))
            for thread in threads[threads != main]:
                by_thread = callers[(callers == thread) | (callers == main)] == thread
                runs = np.count_nonzero(np.diff(by_thread, prepend=False) & by_thread)
                if self.is_autograd[thread] or by_thread.sum() >= _LEAST_RUN * runs:
                    leader[thread] = main
        return leader

    def _per_thread(self, *patterns: re.Pattern[str]) -> Ints:
        rows = np.concatenate([self.named(pattern) for pattern in patterns])
        return np.bincount(self.spans.thread_id[rows], minlength=len(self.process_of))

    def _time_in_ranges(self, thread: int) -> int:
        rows = self.ranges[self.spans.thread_id[self.ranges] == thread]
        last = self.call_ns.max(keepdims=True)
        return int(covered_before(self.spans.start_ns[rows], self.spans.end_ns[rows], last)[0])


def joined_events(*parts: Recording | Transfers) -> Iterator[Ints]:
    """The start, end and device of these launches and copies, and the thread and time of their calls."""
    return map(np.concatenate, zip(*((p.start_ns, p.end_ns, p.device, *_calls_of(p)) for p in parts), strict=True))


def _calls_of(events: Recording | Transfers) -> tuple[Ints, Ints]:
    """The thread and the time of each event's call, which are -1 and `NO_TIME` where unknown."""
    if events.thread_id is None or events.call_ns is None:
        return np.full(len(events), -1), np.full(len(events), NO_TIME)
    return events.thread_id, events.call_ns
