"""Finds where the profiler was paused. Silence alone shows no pause, since a program may as well have slept."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from tracegen.analysis.host import STEP_MARK, Host
from tracegen.analysis.intervals import Intervals
from tracegen.analysis.step_marks import Windows, marked_steps, server_marks
from tracegen.traces.arrays import Ints, no_ints, rows_by
from tracegen.traces.recording import Context
from tracegen.traces.replays import GRAPH_REPLAY

_START, _STOP = (re.compile(rf"(cuda|cu)Profiler{word}(_v\d+)?$") for word in ("Start", "Stop"))
_GPU_ONLY = re.compile(r"aten::_?(cudnn|miopen)_(conv|batch|rnn$)|aten::_(flash|efficient)_attention_|triton_")
_EXTENSION = re.compile(r"(?!(aten|autograd|torch|torchvision|c10d|fbgemm|prims?)::)\w+::")
"""Libraries whose operators have no version for the CPU beside that for the GPU."""
_LAYER = re.compile(r"aten::(\w*mm|\w*convolution\w*|\w*(layer|batch|group|rms)_norm\w*|\w*attention\w*)$")
_ON_THE_CPU = re.compile(r".*(DataLoader|dynamo_timed)")
"""Loading runs operators on the CPU, and compiling runs them on tensors without data."""
_LEAST_OPERATORS = 6
_SLOWEST = 5
"""An operator that takes this many times as long as it does to launch has computed on the CPU."""


def among_steps(host: Host, process: int, launches: Ints, calls: Ints) -> Iterator[tuple[int, int]]:
    """The pauses that a process's step marks show. `calls` are the sorted times at which it queued work."""
    s, marks = host.spans, host.named(STEP_MARK, process)
    for at in rows_by(s.thread_id[marks]).values():
        numbers = np.array([int(host.name(mark).rpartition("#")[2][:18]) for mark in marks[at]])
        steps = Windows(s.start_ns[marks[at]], s.end_ns[marks[at]], numbers)
        yield from chain(_skipped(steps, calls), _without_replays(host, process, steps, calls))
    if not len(marks) and not len(server_marks(host, process)) and (own := marked_steps(host, process, launches)):
        stride = np.gcd.reduce(np.diff(own.number)) if len(own.number) > 2 else 1  # a program may count samples
        yield from _skipped(own._replace(number=own.number // stride), calls)
        yield from _without_replays(host, process, own, calls)


def _without_replays(host: Host, process: int, steps: Windows, calls: Ints) -> Iterator[tuple[int, int]]:
    """Where steps replay graphs, and so have no operators, those of the usual length that have no call at all."""
    start, end, _ = steps
    replays, length = host.spans.start_ns[host.named(GRAPH_REPLAY, process)], end - start
    silent, replaying = (
        calls.searchsorted(start) == calls.searchsorted(end),
        replays.searchsorted(start) < replays.searchsorted(end),
    )
    if 2 * replaying.sum() > (~silent).sum():
        silent &= (2 * length > length[replaying].min()) & (length < 2 * np.median(length[replaying]))
        yield from zip(start[silent].tolist(), end[silent].tolist(), strict=True)


def _skipped(steps: Windows, calls: Ints) -> Iterator[tuple[int, int]]:
    """The pauses between steps whose numbers do not follow each other. Calls go on where only the CPU is paused."""
    start, end, numbers = steps
    length, per_step = np.median(end - start), np.median(calls.searchsorted(end) - calls.searchsorted(start))
    for i, (number, following) in enumerate(pairwise(numbers.tolist())):
        since, until = end[i] if end[i] <= start[i + 1] else start[i], start[i + 1]
        if following == number + 1 or 10 * (until - since) < length or (following == number and end[i] > until):
            continue
        edges = np.r_[since, calls[calls.searchsorted(since) : calls.searchsorted(until)], until]
        longest = np.diff(edges).argmax()
        few = 2 * (len(edges) - 2) <= per_step * max(following - number - 1, 1)
        if few or 2 * (edges[longest + 1] - edges[longest]) > until - since > 2 * length:
            yield int(edges[longest]), int(edges[longest + 1])


def between_captures(host: Host) -> Iterator[tuple[int, int]]:
    """The pauses before a process's further capture ranges of Nsight Systems, which may omit the call that ends one."""
    s, starts = host.spans, host.named(_START)
    if host.recording.provenance.backend != "nsys" or not len(starts):
        return
    switches = np.union1d(starts, host.named(_STOP))
    calls = host.where(lambda label: label.kind == "api")
    reach = np.maximum.accumulate(s.end_ns[calls])
    for rows in rows_by(host.process_of[s.thread_id[switches]]).values():
        later = np.intersect1d(switches[rows[1:]], starts)
        yield from zip(reach[calls.searchsorted(later) - 1].tolist(), s.start_ns[later].tolist(), strict=True)


def _in_layer(context: Context) -> bool:
    return bool(context.operators and _LAYER.match(context.operators[-1].name[:200]))


class Operators:
    """Finds the operators and models that launched while CUDA's events were not collected, or were lost with calls."""

    def __init__(self, host: Host) -> None:
        self._host, labels = host, host.spans.labels
        r = host.recording  # an operator that launched during a capture may well run on the CPU here
        contexts = (
            r.contexts if r.pairing is None else [r.contexts[i] for i in np.unique(r.context_id[~host.is_paired])]
        )
        innermost = {context.operators[-1].name for context in contexts if context.operators}
        self._launches, self._layer, self._gpu_only = (
            np.array([kind == "operator" and bool(fits(name)) for kind, name in labels], bool)
            for fits in (innermost.__contains__, lambda name: _LAYER.match(name[:200]), _GPU_ONLY.match)
        )
        self._gpu_only |= self._launches & np.array([bool(_EXTENSION.match(name)) for _, name in labels], bool)
        # Modules are recorded throughout a pause. Their names tell instances apart, so they also tell the device.
        models = {c.modules[0] for c in contexts if c.modules and _in_layer(c)}
        self._model = np.array([kind == "module" and name in models for kind, name in labels], bool)
        self._gpu_only |= self._model
        self._rows = host.by_process(
            np.flatnonzero((self._launches | self._layer | self._gpu_only)[host.spans.label_id])
        )

    def without_calls(self, process: int, calls: Ints) -> Ints:
        """Their spans. `calls` are the sorted times at which the process queued work.

        An operator does not say on which device it ran. So those between two calls count only if they are several
        kinds of layer, or need a GPU, or ran on autograd's thread for a GPU, or are most of the kinds that launch
        elsewhere and lie in no step that has all its calls.
        """
        host, s, rows = self._host, self._host.spans, self._rows.get(process, no_ints())
        stretch = calls.searchsorted(s.start_ns[rows])
        silent = calls.take(stretch, mode="clip") > s.end_ns[rows]
        launching, rows, stretch = rows[~silent], rows[silent], stretch[silent]
        marks = host.named(STEP_MARK, process) if len(rows) else no_ints()
        first, last = calls.searchsorted(s.start_ns[marks]), calls.searchsorted(s.end_ns[marks])
        whole_step = np.zeros(len(calls) + 1, bool)
        whole_step[first[first == last]] = whole_step[stretch[self._model[s.label_id[rows]]]] = True
        enough = whole_step | (np.bincount(stretch, minlength=len(calls) + 1) >= _LEAST_OPERATORS)
        if not enough[stretch].any():
            return no_ints()
        kept = enough[stretch] & self._as_if_launching(process, rows, launching)
        rows, stretch, label = rows[kept], stretch[kept], s.label_id[rows[kept]]
        size, thread = len(enough), s.thread_id[rows]
        where, kind = np.divmod(np.unique(stretch * len(s.labels) + label), len(s.labels))
        kinds, layers = (np.bincount(where, x[kind], size) for x in (self._launches, self._launches & self._layer))
        for_gpu = self._gpu_only[label] | (self._layer[label] & host.is_autograd[thread] & (host.leader[thread] >= 0))
        full = marks[last - first >= np.median((last - first)[last > first])] if (last > first).any() else no_ints()
        lacking = ~Intervals.of(s.start_ns[full], s.end_ns[full]).hold(s.start_ns[rows])
        most_kinds = (2 * kinds > self._launches.sum()) & (np.bincount(stretch, lacking, size) > 0)
        shown = most_kinds | (layers > 1) | (np.bincount(stretch, for_gpu, size) > 0)
        return rows[(shown & (whole_step | (np.bincount(stretch, minlength=size) >= _LEAST_OPERATORS)))[stretch]]

    def _as_if_launching(self, process: int, rows: Ints, launching: Ints) -> NDArray[np.bool_]:
        """Whether each operator of `rows` was about as quick as the `launching` ones of its name."""
        s, limit = self._host.spans, np.full(len(self._launches), np.inf)
        for label, at in rows_by(s.label_id[launching]).items():
            limit[label] = _SLOWEST * np.median(s.end_ns[launching[at]] - s.start_ns[launching[at]])
        ranges, start, end = self._host.named(_ON_THE_CPU, process), s.start_ns[rows], s.end_ns[rows]
        on_cpu = Intervals.of(s.start_ns[ranges], s.end_ns[ranges]).hold(start)
        return (end - start <= limit[s.label_id[rows]]) & ~on_cpu
