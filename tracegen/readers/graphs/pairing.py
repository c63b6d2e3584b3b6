"""Turns a Recording into one whose replayed kernels have the contexts of the calls that were captured."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile
from typing import TypeVar

import numpy as np

from tracegen.labels.demangling import function_name
from tracegen.readers.graphs.captured import Graph
from tracegen.readers.graphs.checks import Fit, Run
from tracegen.readers.graphs.choosing import Replay, choose
from tracegen.readers.graphs.ranges import places, size_of
from tracegen.readers.values import Numbering
from tracegen.traces.arrays import NO_TIME, Ints, SpanLabel, Spans
from tracegen.traces.recording import Context, Recording
from tracegen.traces.replays import CAPTURED, Pairing, replays_of

_T = TypeVar("_T")
_COPY_KERNEL = re.compile(r"__amd_rocclr_(copy|fill)|mem(cpy|set)\d*(_post)?$")
"""A graph's copies and memsets may run as kernels of the driver."""
_LAUNCH = SpanLabel("api", "captured LaunchKernel")
_NODE_NS = 2


def paired(recording: Recording, graphs: Sequence[Graph], same_profile: bool = False) -> Recording:
    """Pair the replays that are not paired yet. The identity, and the times and threads of all calls, stay."""
    r, launches = recording, replays_of(recording)
    if not launches:
        return r
    names: Sequence[str] = r.names
    if r.provenance.backend != "kineto":  # profilers spell a template's arguments differently
        names, graphs = list(map(function_name, names)), list(map(_with_bare_names, graphs))
    is_copy = np.array([bool(_COPY_KERNEL.match(name)) for name in r.names])
    kernels = [rows[~is_copy[r.name_id[rows]]] for rows in launches]
    runs, replays = _replays(r, names, launches, kernels)
    pairing = np.zeros(len(r), np.int64) if r.pairing is None else r.pairing.copy()
    captured_ns = np.full(len(r), NO_TIME) if r.captured_ns is None else r.captured_ns.copy()
    context_id, contexts, spans = r.context_id.copy(), list(r.contexts), []
    labels = Numbering[SpanLabel]({label: i for i, label in enumerate(r.spans.labels)})
    layouts: dict[Graph, tuple[Ints, Ints]] = {}

    @cache
    def added(own: int, fits: tuple[Fit, ...]) -> Ints:
        index = Numbering[Context]()
        ids = len(contexts) + index.of(_inside(fits, has_modules=bool(r.contexts[own].modules)))
        outer = r.contexts[own]
        contexts.extend(
            Context(outer.operators + c.operators, outer.modules + c.modules, outer.ranges + c.ranges) for c in index
        )
        return ids

    free = NO_TIME
    for rows, own, replay, fits in zip(
        launches, kernels, replays, choose(runs, replays, graphs, same_profile), strict=True
    ):
        start = max(replay.call_ns, free)
        free = start + _NODE_NS * len(own)
        if pairing[rows[0]] == Pairing.PAIRED:
            continue
        pairing[rows] = fits if isinstance(fits, Pairing) else Pairing.PAIRED
        if not isinstance(fits, Pairing):
            if (graph := fits[0].graph) not in layouts:
                layouts[graph] = _layout(graph, labels)
            times, calls = layouts[graph]
            context_id[own] = added(int(r.context_id[own[0]]), fits)
            captured_ns[own] = start + times[list(fits[0].nodes)]
            spans.append(calls + np.array([start, start, 0]))
    used, context_id = np.unique(context_id, return_inverse=True)
    kept = tuple(contexts[i] for i in used.tolist())
    r = replace(r, context_id=context_id, contexts=kept, pairing=pairing, captured_ns=captured_ns)
    return _with_spans(r, np.vstack(spans), tuple(labels)) if spans else r


def _with_bare_names(graph: Graph) -> Graph:
    nodes = (n._replace(kernels=frozenset((function_name(k), grid) for k, grid in n.kernels)) for n in graph.nodes)
    return replace(graph, nodes=tuple(nodes))


def _replays(
    r: Recording, names: Sequence[str], launches: Sequence[Ints], kernels: Sequence[Ints]
) -> tuple[list[Run], list[Replay]]:
    """The distinct runs, and the replays. `kernels` are each one's `launches` without the driver's copies."""
    assert r.thread_id is not None and r.call_ns is not None
    moves, grids = r.transfers, np.nan_to_num(r.shape[:, :3])
    copies = Counter[tuple[int, int]]()
    if moves.thread_id is not None and moves.call_ns is not None:
        copies.update(zip(moves.thread_id.tolist(), moves.call_ns.tolist(), strict=True))
    firsts = np.array([rows[0] for rows in launches])
    thread, called = r.thread_id[firsts], r.call_ns[firsts]
    batch = cache(size_of)
    numbers, runs, replays = Numbering[object](), list[Run](), []
    for rows, own, by, at, place in zip(
        launches, kernels, thread.tolist(), called.tolist(), places(r.spans, thread, called), strict=True
    ):
        changes = np.diff(r.stream[own]) != 0
        overlaps = (changes & (r.start_ns[own[1:]] < r.end_ns[own[:-1]])).any()
        traits = copies[by, at] + len(rows) - len(own), bool(changes.any()), bool(overlaps)
        if (run := numbers[r.name_id[own].tobytes(), grids[own].tobytes(), traits]) == len(runs):
            listed = zip(r.name_id[own].tolist(), grids[own].tolist(), strict=True)
            runs.append(Run(tuple((names[i], tuple(grid) if all(grid) else ()) for i, grid in listed), *traits))
        replays.append(Replay(run, batch(r.contexts[r.context_id[rows[0]]].ranges), place, r.threads[by].process, at))
    return runs, replays


def _inside(fits: Sequence[Fit], has_modules: bool) -> Iterator[Context]:
    """Each kernel's captured context. Of the modules and ranges that it may lie in, it gets those that are certain.

    Unless the replay `has_modules` around it, it also gets those around the capture.
    """
    options = defaultdict(list)
    for graph, _, _ in fits:
        for i, node in enumerate(graph.nodes):
            modules = (() if has_modules else graph.around.modules) + node.context.modules
            options[i if fits[0].in_order else node.context.operators].append((modules, node.context.ranges))
    certain = {key: [_common(stacks) for stacks in zip(*found, strict=True)] for key, found in options.items()}
    for i in fits[0].nodes:
        operators = fits[0].graph.nodes[i].context.operators
        yield Context(operators, *certain[i if fits[0].in_order else operators])


def _common(stacks: Sequence[tuple[_T, ...]]) -> tuple[_T, ...]:
    return tuple(level[0] for level in takewhile(lambda level: len(set(level)) == 1, zip(*stacks, strict=False)))


def _layout(graph: Graph, labels: Numbering[SpanLabel]) -> tuple[Ints, Ints]:
    """Lay the graph's calls on one thread from time 0: each node's time, and rows of start, end and label."""
    times, spans = np.zeros(len(graph.nodes), np.int64), dict[int, list[int]]()
    for position, i in enumerate(sorted(range(len(times)), key=lambda i: graph.nodes[i].thread)):
        node, times[i] = graph.nodes[i], (time := _NODE_NS * position)
        for number, call in zip(node.calls, node.context.operators, strict=True):
            spans.setdefault(number, [time, time, labels[SpanLabel("operator", call.name)]])[1] = time + 1
        spans[~i] = [time, time + 1, labels[_LAUNCH]]
    return times, np.array(list(spans.values()), np.int64)


def _with_spans(r: Recording, added: Ints, labels: tuple[SpanLabel, ...]) -> Recording:
    s, threads = r.spans, tuple(dict.fromkeys((*r.threads, CAPTURED)))
    start, end = np.r_[s.start_ns, added[:, 0]], np.r_[s.end_ns, added[:, 1]]
    thread = np.append(s.thread_id, np.full(len(added), threads.index(CAPTURED), s.thread_id.dtype))
    label, order = np.append(s.label_id, added[:, 2].astype(s.label_id.dtype)), np.argsort(start, kind="stable")
    return replace(r, threads=threads, spans=Spans(start[order], end[order], thread[order], label[order], labels))
