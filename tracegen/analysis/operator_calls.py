"""Groups a Recording's launches into the operator calls that made them.

Identical calls share a Context, so only the host's spans tell them apart: a call is one span of its operator.
"""

import re
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracegen.analysis.host import Host
from tracegen.costs.operators import has_formula, needs_parent, worker
from tracegen.labels.call import Call
from tracegen.traces.arrays import Ints, SpanLabel
from tracegen.traces.recording import Recording

Bools = NDArray[np.bool_]

_KERNEL_LAUNCH, _GRAPH_LAUNCH = re.compile("Launch.*Kernel"), re.compile("GraphLaunch")


class Signature(NamedTuple):
    """An operator with its arguments, and the call around it if its cost depends on that."""

    call: Call
    parent: Call | None
    level: int
    """How many calls of the same operator lie around it."""


class OperatorCalls(NamedTuple):
    """The launches that lie under an operator, sorted by call. The other arrays have one entry per call."""

    launches: Ints
    first: Ints
    """Where each call's launches begin in `launches`."""
    signature: Ints
    """Indices into `signatures`."""
    signatures: list[Signature]
    counted: Bools
    """False for launches whose call the profile lacks. Each of them stands alone here."""
    whole: Bools
    """False if it is not counted, or has a cost and launched other kernels too or replayed a CUDA graph."""


def operator_calls(r: Recording) -> OperatorCalls:
    """Find the call of each launch that has an operator. `costs.operators.worker` chooses among nested operators."""
    signatures = _Signatures()
    by_context = np.array([signatures.index(context.operators) for context in r.contexts], np.int64)
    rows = np.flatnonzero(by_context[r.context_id] >= 0)
    signature = by_context[r.context_id[rows]]
    span, whole = np.full(len(rows), -1), np.zeros(len(rows), bool)
    if len(rows) and len(r.spans) and r.call_ns is not None and r.thread_id is not None:
        host = Host(r)
        span, whole = _locate(host, rows, signature, signatures.listed)
        # A call that is not whole mostly wraps another, as under autocast. Its launches go to the operators inside it.
        if len(left := np.flatnonzero((span >= 0) & ~whole)):
            contexts, index = np.unique(r.context_id[rows[left]], return_inverse=True)
            signature[left] = np.array([signatures.index(r.contexts[i].operators, inner=True) for i in contexts])[index]
            span[left], whole[left] = _locate(host, rows[left], signature[left], signatures.listed)
        del host
    order, first = _runs(span, signature)
    heads = order[first]
    return OperatorCalls(rows[order], first, signature[heads], signatures.listed, span[heads] >= 0, whole[heads])


def _locate(host: Host, rows: Ints, signature: Ints, signatures: list[Signature]) -> tuple[Ints, Bools]:
    """For each launch, the span of its call or -1, and whether that call is whole."""
    ids = {label: i for i, label in enumerate(host.spans.labels)}
    labels = np.array([ids.get(SpanLabel("operator", s.call.name), -1) for s in signatures])
    levels = np.where(labels < 0, -1, [s.level for s in signatures])
    span = np.full(len(rows), -1)
    for level in set(levels.tolist()) - {-1}:
        if len(at_level := np.flatnonzero((levels == level)[signature])):
            span[at_level] = host.enclosing(rows[at_level], labels[signature[at_level]], level)
    whole = span >= 0
    # Only a call with a cost needs all of its kernels.
    wanted = np.array([bool(s.call.dims) and has_formula(s.call.name) for s in signatures])
    if len(checked := np.flatnonzero(whole & wanted[signature])):
        order, first = _runs(span[checked], signature[checked])
        checked, launches = checked[order], np.diff(first, append=len(checked))
        kernels, graphs = host.count_inside(
            span[checked[first]],
            host.where(lambda label: label.kind == "api" and _KERNEL_LAUNCH.search(label.name[:80])),
            host.where(lambda label: label.kind == "api" and _GRAPH_LAUNCH.search(label.name[:80])),
        )
        whole[checked] = np.repeat((kernels <= launches) & (graphs == 0), launches)
    return span, whole


def _runs(span: Ints, signature: Ints) -> tuple[Ints, Ints]:
    """The order that puts each call's launches together, and where each call begins in it."""
    order = np.argsort(span, kind="stable")
    span, signature = span[order], signature[order]
    return order, np.flatnonzero((np.diff(span, prepend=-2) != 0) | (span < 0) | (np.diff(signature, prepend=-1) != 0))


class _Signatures:
    """Numbers the distinct signatures."""

    def __init__(self) -> None:
        self.listed: list[Signature] = []
        self._by_text: dict[str, int] = {}
        self._by_object: dict[tuple[int, int, int], int] = {}
        self._place = cache(_place)

    def index(self, calls: tuple[Call, ...], inner: bool = False) -> int:
        """The number of the call that does the work, or with `inner` of the next one inside it; -1 without calls."""
        if not calls:
            return -1
        depth, with_parent, level = self._place(tuple([call.name for call in calls]), inner)
        parent = calls[depth - 1] if with_parent else None
        # Equal calls are mostly one object. A stored Recording's hold lists, and cannot be hashed.
        if (key := (id(calls[depth]), id(parent), level)) not in self._by_object:
            signature = Signature(calls[depth], parent, level)
            self._by_object[key] = self._by_text.setdefault(repr(signature), len(self.listed))
            if len(self._by_text) > len(self.listed):
                self.listed.append(signature)
        return self._by_object[key]


def _place(names: tuple[str, ...], inner: bool) -> tuple[int, bool, int]:
    depth = worker(names)
    if inner and (rest := names[depth + 1 :]):
        depth += 1 + worker(rest)
    return depth, depth > 0 and needs_parent(names[depth]), names[:depth].count(names[depth])
