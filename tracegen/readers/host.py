"""Collects a profile's CPU events, and finds the call of each launch and what encloses it on its thread."""

import re
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache
from itertools import compress, starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracegen.labels.call import Call
from tracegen.readers import limits
from tracegen.readers.calls import Calls, ProcessName, first_with
from tracegen.readers.values import Numbering, as_dims, parse_list, table
from tracegen.traces.arrays import NO_TIME, Ints, SpanLabel, Spans, Thread, no_ints, open_during
from tracegen.traces.recording import Context

_DEEPEST = 128
"""Only so many enclosing spans are kept, the innermost. Ranges that are never closed pile up without end."""
_LABEL, _THREAD, _WIDTH = 3, 4, 5
"""An event is a row of start, end, key, label and thread."""
_SPAN_TEXT = 30
"""About how many characters a span adds to a stored context, besides its name and arguments."""
_SUFFIX = re.compile(r", (?:seq|op_id|sizes|input_op_ids|stashed seq) ?= ?")
_SIZES = re.compile(r", sizes = (\[[][\d, ]*\])")
_OPERATOR = re.compile(r"[A-Za-z_]\w*::[\w.]+|autograd::engine::.*|torch::autograd::.*|\w+Backward\d*")

Label = tuple[Any, ...]
"""A span's kind and name, as in `SpanLabel`. An operator's arguments may follow them."""
MakeCall = Callable[..., Call]
"""Parses an operator's name and arguments, which is put off until a launch is found inside the operator."""


class Enclosing(NamedTuple):
    """A span around a CUDA call. Its `number` tells it from like ones, and an operator has a `call`."""

    number: int
    start_ns: int
    kind: str
    name: str
    call: Call | None


class Host:
    """Collects CPU events in any order, as a few integers each. One that starts and ends at 0 was not timed."""

    def __init__(self, make_call: MakeCall) -> None:
        self.labels = Numbering[Label]()
        self.thread_ids = Numbering[tuple[str, str]]()
        self._make_call = make_call
        self._spans, self._calls = array("q"), array("q")

    def add(self, thread: Thread, start: int, end: int, key: int, label: Label) -> None:
        """Add an operator, range, module or CUDA call.

        A call's `key` is the correlation id that it shares with what it launched. Of two other spans with the same
        times, the one with the lower `key` encloses the other.
        """
        if start or end:
            row = (start, end, key, self.labels[label], self.thread_ids[thread])
            (self._calls if label[0] == "api" else self._spans).extend(row)

    def add_many(self, rows: Ints, are_calls: bool) -> None:
        """Add only calls or only other spans: rows of start, end, key, and the numbers in `labels` and `thread_ids`."""
        timed = (rows[:, 0] | rows[:, 1]) != 0
        (self._calls if are_calls else self._spans).frombytes((rows if timed.all() else rows[timed]).tobytes())

    def calls(self) -> Calls:
        """Return the CUDA calls, in the order in which they were added."""
        start, end, id_, label, thread = table(self._calls, _WIDTH).T
        threads, used = list(self.thread_ids), np.flatnonzero(np.bincount(thread))
        names = sorted({threads[i][0] for i in used.tolist()}, key=lambda name: (len(name), name))
        index = {name: i for i, name in enumerate(names)}
        process = np.array([index.get(name, -1) for name, _ in threads], np.int64)[thread]
        return Calls(start, end, id_, label, thread, process, names)

    def overlaps_itself(self, thread_ids: Ints) -> bool:
        """Whether any of these threads has two spans that cross, or two calls at once with different ids."""
        for events in (self._spans, self._calls):
            rows = table(events, _WIDTH)
            rows = rows[np.isin(rows[:, _THREAD], thread_ids)]
            start, end, key, _, thread = rows[np.lexsort((-rows[:, 1], rows[:, 0], rows[:, _THREAD]))].T
            differ = end[1:] > end[:-1] if events is self._spans else key[1:] != key[:-1]
            if (differ & (thread[1:] == thread[:-1]) & (start[1:] < end[:-1])).any():
                return True
        return False

    def threads(self, processes: Iterable[str]) -> tuple[Thread, ...]:
        """The threads that have an event, sorted, and one without an id in every process, for launches with no call."""
        known = {Thread(*thread) for thread in compress(self.thread_ids, self._used(_THREAD, len(self.thread_ids)))}
        return tuple(sorted({*known, *map(Thread, {"", *processes, *(thread.process for thread in known)})}))

    def _used(self, column: int, count: int) -> NDArray[np.bool_]:
        used = np.zeros(count, bool)
        for events in (self._spans, self._calls):
            used[table(events, _WIDTH)[:, column]] = True
        return used

    def spans(self, threads: Sequence[Thread]) -> Spans:
        """Return all spans and CUDA calls in start order. Their thread ids are indices into `threads`."""
        if not self._spans and not self._calls:
            return Spans()
        kinds_and_names = [label[:2] for label in self.labels]
        used = sorted(set(compress(kinds_and_names, self._used(_LABEL, len(self.labels)))))
        parts = [table(events, _WIDTH) for events in (self._spans, self._calls)]
        # Column by column, since a long profile has millions of spans.
        start, end, order = (np.concatenate([rows[:, column] for rows in parts]) for column in range(3))
        label, thread = (
            np.concatenate([index[rows[:, column]] for rows in parts])
            for column, index in (
                (_LABEL, _indices(kinds_and_names, used)),
                (_THREAD, _indices(self.thread_ids, threads)),
            )
        )
        is_call = np.arange(len(start)) >= len(parts[0])
        rows = np.lexsort((label, order, is_call, thread, -end, start))
        rows = rows[(start <= end)[rows]]
        return Spans(start[rows], end[rows], thread[rows], label[rows], tuple(starmap(SpanLabel, used)))

    def callers(self, correlations: Ints, process_id: Ints, name: ProcessName, threads: Sequence[Thread]) -> Ints:
        """[2, launches]: the index in `threads` of each launch's thread, and the start of its call.

        A launch without a call gets the unknown thread of its process, or of the only process that has calls. So does
        one whose id several processes use.
        """
        calls = self.calls()
        ids, of_launch = np.unique(process_id, return_inverse=True)
        only = calls.processes[0] if len(calls.processes) == 1 else ""
        unknown = _indices([Thread(only if name(i) is None else name(i) or "") for i in ids.tolist()], threads)
        unknown[unknown < 0] = threads.index(Thread())
        found = np.stack([unknown[of_launch], np.full(len(of_launch), NO_TIME)])
        wanted, keys = calls.matched(correlations, process_id, name)
        thread = _indices(self.thread_ids, threads)[calls.thread]
        call = first_with(wanted, keys, np.lexsort((calls.start, thread)))
        found[:, call >= 0] = thread[call[call >= 0]], calls.start[call[call >= 0]]
        return found

    def contexts(
        self, correlations: Ints, process_id: Ints, name: ProcessName, path: Path
    ) -> tuple[Ints, tuple[Context, ...]]:
        """The index of each launch's context, and the contexts. Each process counts its correlation ids on its own.

        Of several calls with one id, the first that lies in a span counts, unless several processes made them.
        `path` names the file, should it be refused.
        """
        calls, labels = self.calls(), list(self.labels)
        wanted, keys = calls.matched(correlations, process_id, name)
        rows, rank = np.flatnonzero(np.isin(keys, wanted)), _indices(self.thread_ids, sorted(self.thread_ids))
        rows = rows[np.lexsort((calls.start[rows], rank[calls.thread[rows]]))]
        encloses = self._encloses()
        stacks = Numbering[tuple[int, ...]]({(): 0})
        stack = stacks.of(_sweep(table(self._spans, _WIDTH), table(self._calls, _WIDTH)[rows], rank, encloses))
        stack_id = np.append(stack, 0)[first_with(wanted, keys[rows], np.flatnonzero(stack))]
        used, listed = Numbering[int](), list(stacks)
        stack_id = used.of(stack_id.tolist())
        lengths = [_SPAN_TEXT + sum(map(len, label)) for label in labels]
        size = sum(sum(map(lengths.__getitem__, listed[i])) for i in used)
        limits.require_at_most(path, size, limits.ALL_TEXT, "characters in its distinct stacks of spans")
        context_id, contexts = distinct_contexts(([labels[j] for j in listed[i]] for i in used), self._make_call)
        return context_id[stack_id], contexts

    def _encloses(self) -> NDArray[np.bool_]:
        """For each label, whether its spans count as lying around a call. The profiler's own work does not."""
        return np.array([label[0] != "overhead" for label in self.labels], bool)

    def around(self, rows: Ints) -> list[tuple[Enclosing, ...]]:
        """The spans around each of these rows of `calls()`, outermost first."""
        spans, calls, labels = table(self._spans, _WIDTH), table(self._calls, _WIDTH)[rows], list(self.labels)
        numbered, order = spans.copy(), np.lexsort((calls[:, 0], calls[:, _THREAD]))
        numbered[:, _LABEL] = range(len(spans))
        encloses = self._encloses()[spans[:, _LABEL]]
        stacks = list(_sweep(numbered, calls[order], np.arange(len(self.thread_ids), dtype=np.int32), encloses))
        call = cache(self._make_call)

        @cache
        def enclosing(i: int) -> Enclosing:
            kind, name, *arguments = labels[spans[i, _LABEL]]
            return Enclosing(i, int(spans[i, 0]), kind, name, call(name, *arguments) if kind == "operator" else None)

        return [tuple(map(enclosing, stacks[i])) for i in np.argsort(order).tolist()]


def _indices(keys: Iterable[Hashable], listed: Sequence[Hashable]) -> NDArray[np.int32]:
    """The index of each key in `listed`, or -1."""
    index = {key: i for i, key in enumerate(listed)}
    return np.array([index.get(key, -1) for key in keys], np.int32)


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


def _sweep(spans: Ints, calls: Ints, rank: NDArray[np.int32], encloses: NDArray[np.bool_]) -> Iterator[tuple[int, ...]]:
    """The labels of the spans around each call. The calls are sorted by the `rank` of their threads, then by start."""
    if not len(calls):
        return iter(())
    # Times rounded to microseconds let a call touch the operator before it and overhang its own.
    middles = calls[:, 0] + (calls[:, 1] - calls[:, 0]).clip(0) // 2
    low, high = int(calls[:, 0].min()) - 1, int(middles.max()) + 1
    fits = (high - low + 1) * len(rank) < 2**62
    known = no_ints() if fits else np.unique(np.r_[calls[:, 0], middles, spans[:, 0], spans[:, 1]])

    def in_turn(times: Ints, rows: Ints) -> Ints:
        """Lay the threads end to end, so that one sweep serves them all."""
        place, length = (
            (times.clip(low, high) - low, high - low + 1) if fits else (known.searchsorted(times), len(known))
        )
        return rank[rows[:, _THREAD]].astype(np.int64) * length + place

    starts, begin, end = in_turn(calls[:, 0], calls), in_turn(spans[:, 0], spans), in_turn(spans[:, 1], spans)
    holds_a_call = starts.searchsorted(begin) < starts.searchsorted(end, "right")
    rows = np.flatnonzero(holds_a_call & encloses[spans[:, _LABEL]])
    rows = rows[np.lexsort((spans[rows, 2], -spans[rows, 1], spans[rows, 0], begin[rows]))]
    return open_during(begin[rows], end[rows], spans[rows, _LABEL], starts, in_turn(middles, calls), _DEEPEST)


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
