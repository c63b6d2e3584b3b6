"""Finds the operators, modules and ranges that enclose each launch call on its CPU thread."""

from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np

from tracegen.readers.kineto_events import make_call
from tracegen.traces.recording import Context, Ints

_DEEPEST = 128
"""Only so many enclosing spans are kept, the innermost. Ranges that are never closed pile up without end."""

Thread = tuple[str, str]
"""A process and one of its threads."""


def table(rows: "array[int]", width: int) -> Ints:
    return np.frombuffer(rows, np.int64).reshape(-1, width)


class Nesting:
    """Collects CPU events in any order, as a few integers each."""

    def __init__(self) -> None:
        self._labels: dict[Hashable, int] = {}
        self._spans: dict[Thread, array[int]] = defaultdict(lambda: array("q"))
        self._calls: dict[Thread, array[int]] = defaultdict(lambda: array("q"))

    def add_span(self, thread: Thread, start: int, end: int, order: int, label: Hashable) -> None:
        """Of two spans with the same times, the one with the lower `order` is the outer."""
        self._spans[thread].extend((start, end, order, self._labels.setdefault(label, len(self._labels))))

    def add_call(self, thread: Thread, start: int, end: int, correlation: int) -> None:
        self._calls[thread].extend((start, end, correlation))

    def enclosing(self, correlations: Ints) -> dict[int, tuple[Hashable, ...]]:
        """The labels around each call, outermost first, by correlation id.

        An id that several processes use, as in merged profiles, has none: it could be either's.
        """
        labels = list(self._labels)
        wanted = set(correlations.tolist())
        found: dict[int, tuple[Hashable, ...]] = {}
        owner: dict[int, str] = {}
        for thread in sorted(self._calls):
            calls = table(self._calls[thread], 3)
            calls = calls[np.fromiter((id_ in wanted for id_ in calls[:, 2].tolist()), bool, len(calls))]
            for correlation, stack in _sweep(table(self._spans[thread], 4), calls):
                if owner.setdefault(correlation, thread[0]) != thread[0]:
                    found[correlation] = ()
                elif not found.get(correlation):
                    found[correlation] = tuple(labels[i] for i in stack)
        return found


def distinct_contexts(stacks: Iterable[tuple[Any, ...]]) -> tuple[Ints, tuple[Context, ...]]:
    """The index of each stack's context, and the contexts.

    A label is `("module", name)`, `("range", name)`, or `"operator"` and the arguments of `make_call`.
    """
    ids: dict[Context, int] = {}
    call = cache(make_call)

    @cache
    def context_id(stack: tuple[Any, ...]) -> int:
        context = Context(
            operators=tuple(call(*label[1:]) for label in stack if label[0] == "operator"),
            modules=tuple(label[1] for label in stack if label[0] == "module"),
            ranges=tuple(label[1] for label in stack if label[0] == "range"),
        )
        return ids.setdefault(context, len(ids))

    return np.fromiter(map(context_id, stacks), np.int64), tuple(ids)


def _sweep(spans: Ints, calls: Ints) -> Iterator[tuple[int, list[int]]]:
    calls = calls[np.argsort(calls[:, 0], kind="stable")]
    starts = calls[:, 0]
    holds_a_call = np.searchsorted(starts, spans[:, 0]) < np.searchsorted(starts, spans[:, 1], "right")
    spans = spans[holds_a_call]
    spans = spans[np.lexsort((spans[:, 2], -spans[:, 1], spans[:, 0]))]
    ends, labels = spans[:, 1].tolist(), spans[:, 3].tolist()
    begun = np.searchsorted(spans[:, 0], starts, "right").tolist()
    active: list[int] = []
    seen = 0
    for (start, end, correlation), count in zip(calls.tolist(), begun, strict=True):
        active = [i for i in (*active, *range(seen, count)) if ends[i] >= start][-_DEEPEST:]
        seen = count
        # Times rounded to microseconds let a call touch the operator before it and overhang its own.
        middle = (start + end) // 2
        yield correlation, [labels[i] for i in active if ends[i] >= middle]
