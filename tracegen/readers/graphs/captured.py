"""Finds the graphs that were captured during a profile: the launch calls that ran nothing, and what enclosed them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracegen.labels.call import Call
from tracegen.readers.calls import Calls
from tracegen.readers.graphs.ranges import places, size_of
from tracegen.readers.host import Enclosing, Host
from tracegen.traces.arrays import Ints, Thread, rows_by
from tracegen.traces.grids import COUNT_THREADS
from tracegen.traces.recording import Context

Kernel = tuple[str, tuple[float, ...]]
"""A name and a grid. Either is empty where it is unknown."""

_ROLE = re.compile(
    r"_*(?:cuda|cu|hip)\w*?(?:(StreamBeginCapture)|(StreamEndCapture)|(StreamWaitEvent)|(Memcpy|Memset)"
    r"|(Launch(?:Cooperative|Multi)?Kernel|Launch(?:ByPtr|_|$)))\w*$"
)
_BEGIN, _END, _WAIT, _COPY, _LAUNCH = range(1, 6)
_FIRST_FACTOR = {"aten::mm": 0, "aten::addmm": 1, "aten::_scaled_mm": 0}


class Node(NamedTuple):
    """A captured launch call."""

    context: Context
    """Only what was opened during the capture."""
    calls: tuple[int, ...]
    """A number for each of the context's operators, which the nodes of one call share."""
    thread: int
    kernels: frozenset[Kernel]
    """What it may launch, as the call states it or a warm-up shows. Empty if that is unknown."""


@dataclass(frozen=True, eq=False)
class Graph:
    """What was called between the start and the end of one capture."""

    nodes: tuple[Node, ...]
    copies: int
    forks: bool
    """Whether a stream waited for another, so that the graph may have branches."""
    around: Context
    place: tuple[int, int]
    """Its position among the graphs of one pass of the model, and their number."""
    process: str
    end_ns: int

    @cached_property
    def size(self) -> int | None:
        """The batch that a range around the capture names."""
        batch = size_of(self.around.ranges)
        return batch.number if batch else None

    @cached_property
    def rows(self) -> int | None:
        """The number of rows of its matrix products, if they all have the same."""
        calls = [call for node in self.nodes for call in node.context.operators if call.name in _FIRST_FACTOR]
        found = {shape[0] for call in calls if (shape := call.shape(_FIRST_FACTOR[call.name]))}
        return found.pop() if len(found) == 1 else None

    @cached_property
    def work(self) -> str:
        """A text that is equal for graphs that make the same calls with the same arguments."""
        first: dict[int, int] = {}
        return repr([(n.context.operators, [first.setdefault(c, len(first)) for c in n.calls]) for n in self.nodes])

    @cached_property
    def is_named(self) -> bool:
        """Whether the kernels of most calls are known."""
        return 2 * sum(bool(node.kernels) for node in self.nodes) > len(self.nodes)


def captured_graphs(
    host: Host, ran: Ints, launched: Mapping[int, Kernel], stated: Callable[[str, int, bool], frozenset[Kernel]]
) -> list[Graph]:
    """The graphs in the order of their captures, without those that launch no kernel.

    `ran` has the correlation ids of all events on the GPU, and `launched` the kernel of each. `stated` gives what a
    process's call with some id says that it launches, given whether that call's grid counts threads.
    """
    calls, labels = host.calls(), list(host.labels)
    found = (_ROLE.match(label[1][:200]) if label[0] == "api" else None for label in labels)
    role = np.array([match.lastindex if match else 0 for match in found], np.int64)[calls.label]
    has_run = np.isin(calls.correlation, ran) & (calls.claims(calls.correlation)[0] == 1)
    rows, has_run = _outermost(calls, np.flatnonzero(role), has_run)
    captures = list(_captures(calls, role, rows[~has_run | (role[rows] <= _WAIT)]))
    if not captures:
        return []
    begins = np.array([begin for begin, _, _ in captures])
    asked = np.r_[begins, rows[role[rows] == _LAUNCH]]
    around = dict(zip(asked.tolist(), host.around(asked), strict=True))
    warm = defaultdict(set)
    for row in rows[has_run & (role[rows] == _LAUNCH)].tolist():
        if (kernel := launched.get(int(calls.correlation[row]))) and (call := _fixed_call(_context(around[row]))):
            warm[call].add(kernel)
    warm_up = {call: frozenset(kernels) for call, kernels in warm.items()}
    spans = host.spans([Thread(*thread) for thread in host.thread_ids])
    graphs = []
    for (begin, end, inside), place in zip(
        captures, places(spans, calls.thread[begins], calls.start[begins]), strict=True
    ):
        process, nodes = calls.processes[calls.process[begin]], []
        for row in inside[role[inside] == _LAUNCH].tolist():
            opened = [span for span in around[row] if span.start_ns >= calls.start[begin]]
            numbers = tuple(span.number for span in opened if span.kind == "operator")
            kernels = stated(process, int(calls.correlation[row]), labels[calls.label[row]] in COUNT_THREADS)
            nodes.append(Node(_context(opened), numbers, int(calls.thread[row]), kernels))
        if nodes:
            copies, forks = int((role[inside] == _COPY).sum()), _WAIT in role[inside]
            outside = _context(around[begin])
            graphs.append(Graph(_warmed(nodes, warm_up), copies, forks, outside, place, process, int(calls.end[end])))
    return graphs


def _outermost(calls: Calls, rows: Ints, has_run: NDArray[np.bool_]) -> tuple[Ints, NDArray[np.bool_]]:
    """These calls in order, and whether each ran something. A runtime's call and the driver's inside it are one."""
    if not len(rows):
        return rows, has_run[rows]
    rows = rows[np.lexsort((calls.correlation[rows], -calls.end[rows], calls.start[rows], calls.thread[rows]))]
    start, end, same_id = calls.start[rows], calls.end[rows], np.diff(calls.correlation[rows]) == 0
    inner = (np.diff(calls.thread[rows]) == 0) & (end[1:] <= end[:-1]) & ((start[1:] < end[:-1]) | same_id)
    outer = np.flatnonzero(np.r_[True, ~inner])
    order = np.lexsort((calls.correlation[rows[outer]], start[outer]))
    return rows[outer][order], np.logical_or.reduceat(has_run[rows], outer)[order]


def _captures(calls: Calls, role: Ints, rows: Ints) -> Iterator[tuple[int, int, Ints]]:
    """The first and last call of each capture, and those between.

    A thread that captures nothing itself, as autograd's, adds to its process's capture if only one is under way.
    """
    for at in rows_by(calls.process[rows]).values():
        under_way: dict[int, list[int]] = {}
        for row, does, thread in zip(
            *(x.tolist() for x in (rows[at], role[rows[at]], calls.thread[rows[at]])), strict=True
        ):
            owner = next(iter(under_way)) if len(under_way) == 1 else thread
            if does == _BEGIN:
                under_way[thread] = [row]
            elif owner in under_way and does == _END:
                begin, *inside = under_way.pop(owner)
                yield begin, row, np.array(inside, np.int64)
            elif owner in under_way:
                under_way[owner].append(row)


def _context(spans: Sequence[Enclosing]) -> Context:
    return Context(
        tuple(span.call for span in spans if span.call),
        tuple(span.name for span in spans if span.kind == "module"),
        tuple(span.name for span in spans if span.kind == "range" and not span.name.startswith("ProfilerStep#")),
    )


def _fixed_call(context: Context) -> Call | None:
    """The innermost call, if it launches the same kernels with and without a capture. A library's may not."""
    call = context.operators[-1] if context.operators else None
    return call if call and call.dims and call.name.startswith(("aten::", "triton_")) else None


def _warmed(nodes: Sequence[Node], warm_up: Mapping[Call, frozenset[Kernel]]) -> tuple[Node, ...]:
    """CUDA's calls state no kernel. If most of them also ran outside the capture, that shows theirs."""
    fixed = [_fixed_call(node.context) for node in nodes]
    if 2 * sum(call in warm_up for call in fixed) <= sum(map(bool, fixed)):
        return tuple(nodes)
    return tuple(
        node._replace(kernels=warm_up[call]) if not node.kernels and call and call in warm_up else node
        for node, call in zip(nodes, fixed, strict=True)
    )
