"""Collects a profile's CPU events, and finds the call of each launch and what encloses it on its thread."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import compress
from typing import Any

import numpy as np

from tracegen.labels.call import Call
from tracegen.readers.values import Numbering, as_dims, parse_list, table
from tracegen.traces.arrays import NO_TIME, Ints, SpanLabel, Spans, Thread, open_during
from tracegen.traces.recording import Context

_DEEPEST = 128
"""Only so many enclosing spans are kept, the innermost. Ranges that are never closed pile up without end."""
_SUFFIX = re.compile(r", (?:seq|op_id|sizes|input_op_ids|stashed seq) ?= ?")
_SIZES = re.compile(r", sizes = (\[[][\d, ]*\])")
_OPERATOR = re.compile(r"[A-Za-z_]\w*::[\w.]+|autograd::engine::.*|torch::autograd::.*|\w+Backward\d*")

Label = tuple[Any, ...]
"""A span's kind and name, as in `SpanLabel`. An operator's arguments may follow them."""
MakeCall = Callable[..., Call]
"""Parses an operator's name and arguments, which is put off until a launch is found inside the operator."""
ProcessName = Callable[[int], str | None]
"""Gives the host's name for a launch's process, or None if any process may have made the launch."""


class Host:
    """Collects CPU events in any order, as a few integers each. One that starts and ends at 0 was not timed."""

    def __init__(self, make_call: MakeCall) -> None:
        self.labels = Numbering[Label]()
        self._make_call = make_call
        self._spans: dict[Thread, array[int]] = defaultdict(lambda: array("q"))
        self._calls: dict[Thread, array[int]] = defaultdict(lambda: array("q"))

    def add(self, thread: Thread, start: int, end: int, key: int, label: Label) -> None:
        """Add an operator, range, module or CUDA call.

        A call's `key` is the correlation id that it shares with what it launched. Of two other spans with the same
        times, the one with the lower `key` encloses the other.
        """
        if start or end:
            (self._calls if label[0] == "api" else self._spans)[thread].extend((start, end, key, self.labels[label]))

    def add_many(self, thread: Thread, rows: Ints, are_calls: bool) -> None:
        """Add only calls or only other spans, each a row of start, end, key and its label's number in `labels`."""
        if len(timed := rows[rows[:, :2].any(1)]):
            (self._calls if are_calls else self._spans)[thread].frombytes(timed.tobytes())

    def correlations(self) -> dict[str, Ints]:
        """Return the correlation ids of the calls of each process that made any."""
        parts = defaultdict(list)
        for (process, _), calls in self._calls.items():
            parts[process].append(table(calls, 4)[:, 2])
        return {process: np.concatenate(ids) for process, ids in parts.items()}

    def threads(self, processes: Iterable[str]) -> tuple[Thread, ...]:
        """The threads that have an event, sorted, and one without an id in every process, for launches with no call."""
        known = {*self._spans, *self._calls}
        return tuple(sorted({*known, *map(Thread, ["", *processes, *(thread.process for thread in known)])}))

    def spans(self, threads: Sequence[Thread]) -> Spans:
        """Return all spans and CUDA calls in start order. Their thread ids are indices into `threads`."""
        kinds_and_names = [SpanLabel(*label[:2]) for label in self.labels]
        used = np.zeros(len(self.labels), bool)
        for events in (*self._spans.values(), *self._calls.values()):
            used[table(events, 4)[:, 3]] = True
        labels = {label: i for i, label in enumerate(sorted(set(compress(kinds_and_names, used))))}
        label_id = np.array([labels.get(label, -1) for label in kinds_and_names], np.int32)
        parts = [
            (i, table(events[thread], 4))
            for events in (self._spans, self._calls)
            for i, thread in enumerate(threads)
            if thread in events
        ]
        if not parts:
            return Spans()
        # Column by column, since a long profile has millions of spans.
        start, end, order = (np.concatenate([rows[:, column] for _, rows in parts]) for column in range(3))
        label = np.concatenate([label_id[rows[:, 3]] for _, rows in parts])
        thread = np.concatenate([np.full(len(rows), i, np.int32) for i, rows in parts])
        is_call = np.array([kind == "api" for kind, _ in labels])[label]
        rows = np.lexsort((label, order, is_call, thread, -end, start))
        rows = rows[(start <= end)[rows]]
        return Spans(start[rows], end[rows], thread[rows], label[rows], tuple(labels))

    def callers(self, correlations: Ints, process_id: Ints, name: ProcessName, threads: Sequence[Thread]) -> Ints:
        """[2, launches]: the index in `threads` of each launch's thread, and the start of its call.

        A launch without a call gets the unknown thread of its process, or of the only process that has calls. So does
        one whose id several processes use.
        """
        found = np.zeros((2, len(process_id)), np.int64)
        for i in np.unique(process_id).tolist():
            found[:, process_id == i] = self._callers(correlations[process_id == i], name(i), threads)
        return found

    def _callers(self, correlations: Ints, process: str | None, threads: Sequence[Thread]) -> Ints:
        calling = [(i, t) for i, t in enumerate(threads) if t in self._calls and process in (None, t.process)]
        processes = {thread.process for _, thread in calling}
        owner = process or (min(processes) if len(processes) == 1 else "")
        unknown = Thread(owner) if Thread(owner) in threads else Thread()
        found = np.tile([[threads.index(unknown)], [NO_TIME]], len(correlations))
        if calling:
            tables = [table(self._calls[thread], 4) for _, thread in calling]
            start, id_ = (np.concatenate([rows[:, column] for rows in tables]) for column in (0, 2))
            thread_id = np.repeat([i for i, _ in calling], list(map(len, tables)))
            order = np.lexsort((start, thread_id, id_))
            first, end = (np.searchsorted(id_[order], correlations, side) for side in ("left", "right"))
            called = np.flatnonzero(first < end)
            first, last = order[first[called]], order[end[called] - 1]
            process_id = np.unique([thread.process for thread in threads], return_inverse=True)[1]
            alone = process_id[thread_id[first]] == process_id[thread_id[last]]
            found[:, called[alone]] = thread_id[first[alone]], start[first[alone]]
        return found

    def contexts(self, correlations: Ints, process_id: Ints, name: ProcessName) -> tuple[Ints, tuple[Context, ...]]:
        """The index of each launch's context, and the contexts. Each process counts its correlation ids on its own."""
        stacks, stack_id = Numbering[tuple[int, ...]]({(): 0}), np.zeros(len(process_id), np.int64)
        for i in np.unique(process_id).tolist():
            stack_id[process_id == i] = self._stack_ids(correlations[process_id == i], name(i), stacks)
        used, labels, listed = Numbering[int](), list(self.labels), list(stacks)
        stack_id = used.of(stack_id.tolist())
        context_id, contexts = distinct_contexts(([labels[j] for j in listed[i]] for i in used), self._make_call)
        return context_id[stack_id], contexts

    def _stack_ids(self, correlations: Ints, process: str | None, stacks: Numbering[tuple[int, ...]]) -> Ints:
        """For each launch, the number in `stacks` of the labels around its call. The empty stack must have 0.

        Of several calls with one id, the first that lies in a span counts, unless several processes made them.
        """
        ids, launch_id = np.unique(correlations, return_inverse=True)
        found, owner = np.zeros(len(ids), np.int64), np.full(len(ids), -1)
        processes = Numbering[str]()
        for thread in sorted(thread for thread in self._calls if process in (None, thread[0])):
            calls = table(self._calls[thread], 4)
            calls = calls[ids.searchsorted(calls[:, 2]) < ids.searchsorted(calls[:, 2], "right")]
            calls = calls[np.argsort(calls[:, 0], kind="stable")]
            at, stack = ids.searchsorted(calls[:, 2]), stacks.of(_sweep(table(self._spans[thread], 4), calls))
            enclosed, first = np.unique(at[stack > 0], return_index=True)
            found[enclosed] = np.where(found[enclosed], found[enclosed], stack[stack > 0][first])
            owner[at[owner[at] < 0]] = processes[thread[0]]
            found[at[owner[at] != processes[thread[0]]]] = 0
        return found[launch_id]


def distinct_contexts(stacks: Iterable[Sequence[Label]], make_call: MakeCall) -> tuple[Ints, tuple[Context, ...]]:
    """The index of each stack's context, and the contexts."""
    contexts, call = Numbering[Context](), cache(make_call)
    context_id = contexts.of(
        Context(
            operators=tuple(call(*label[1:]) for label in stack if label[0] == "operator"),
            modules=tuple(label[1] for label in stack if label[0] == "module"),
            ranges=tuple(label[1] for label in stack if label[0] == "range"),
        )
        for stack in stacks
    )
    return context_id, tuple(contexts)


def _sweep(spans: Ints, calls: Ints) -> Iterator[tuple[int, ...]]:
    """The labels of the spans around each call. The calls are in start order."""
    starts = calls[:, 0].copy()
    holds_a_call = np.searchsorted(starts, spans[:, 0]) < np.searchsorted(starts, spans[:, 1], "right")
    spans = spans[holds_a_call]
    spans = spans[np.lexsort((spans[:, 2], -spans[:, 1], spans[:, 0]))]
    # Times rounded to microseconds let a call touch the operator before it and overhang its own.
    middles = starts + (calls[:, 1] - starts).clip(0) // 2
    return open_during(spans[:, 0], spans[:, 1], spans[:, 3], starts, middles, _DEEPEST)


def nvtx_label(text: str) -> Label:
    """Tell a range from an operator, which `emit_nvtx` writes as `aten::mm, op_id = 31, sizes = [[8, 4], [4, 2]]`."""
    name, *rest = _SUFFIX.split(text, 1)
    if (rest or name.startswith("aten::")) and _OPERATOR.fullmatch(name[:200]):
        sizes = _SIZES.search(text)
        return "operator", name, sizes[1] if sizes else ""
    return "range", name


def nvtx_call(name: str, sizes: str) -> Call:
    """The call that an operator's `nvtx_label` stands for."""
    return Call(name, as_dims(parse_list(sizes)))
