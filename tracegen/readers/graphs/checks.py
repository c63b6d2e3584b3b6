"""Holds the kernels of a replay against the calls of one captured graph."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tracegen.labels.call import Call
from tracegen.labels.names import class_of_name
from tracegen.labels.operators import label_calls
from tracegen.labels.taxonomy import L1
from tracegen.readers.graphs.captured import Graph, Kernel, Node
from tracegen.traces.replays import Pairing

_FAMILY = {"conv": "matmul", "activation": "elementwise", "memory_movement": "elementwise"}
"""Classes that share kernels with another."""
_PRODUCTS = ("matmul", "attention")
_NO_PRODUCTS = ("elementwise", "normalization", "softmax", "pooling", "reduction", "loss")
_MULTIPLIES = ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm", "aten::_scaled_mm", "aten::_addmm_activation")
_MOST_MISFITS = 0.05
"""The share of calls whose kernels may all be named like another class, since a name can mislead."""
_TRITON = re.compile(r"triton_(poi|red|per|tem|for)_")
_ARGUMENT_MARKS = re.compile(r"(_\d[\dcde]*)?")
"""What older versions of Triton add to a kernel's name."""


class Run(NamedTuple):
    """What a replay ran."""

    kernels: tuple[Kernel, ...]
    copies: int
    several_streams: bool
    overlaps: bool


class Fit(NamedTuple):
    """A graph that a replay may be of."""

    graph: Graph
    nodes: tuple[int, ...]
    """The node of each kernel."""
    in_order: bool
    """If not, the kernels of equal calls may have changed places."""


def fit(run: Run, graph: Graph) -> Fit | Pairing:
    """Give each kernel its node, or say why that cannot be done."""
    if len(run.kernels) != len(graph.nodes) or run.copies > graph.copies:
        return Pairing.COUNT
    if run.several_streams and (graph.forks or run.overlaps):
        return _by_kernels(run, graph)
    fault = _fault(graph.nodes, run.kernels)
    if graph.forks and (fault or not graph.is_named):  # branches may also run on one stream, in another order
        found = _by_kernels(run, graph)
        return fault if fault and found is Pairing.FORKED else found
    return fault or Fit(graph, tuple(range(len(graph.nodes))), True)


def _fault(nodes: Sequence[Node], kernels: Sequence[Kernel]) -> Pairing | None:
    launched = defaultdict(set)
    for node, (name, _) in zip(nodes, kernels, strict=True):
        if not _may_launch(node, (name, ())):
            return Pairing.NAMES
        if not node.kernels and node.calls and _operator_family(operator := node.context.operators[-1].name):
            launched[node.calls[-1], operator].add(_kernel_family(name))
    misfits = [name for (_, name), families in launched.items() if families.isdisjoint(("", _operator_family(name)))]
    if len(misfits) > max(1, _MOST_MISFITS * len(launched)) or any(name in _MULTIPLIES for name in misfits):
        return Pairing.NAMES
    return None if all(map(_may_launch, nodes, kernels)) else Pairing.GRIDS


def _may_launch(node: Node, kernel: Kernel) -> bool:
    """Without a known kernel, the call's own name and class must not contradict the kernel's."""
    name, grid = kernel
    if node.kernels:
        return any(own in ("", name) and (not sizes or not grid or sizes == grid) for own, sizes in node.kernels)
    operator = node.context.operators[-1].name if node.context.operators else ""
    if _TRITON.match(operator):
        if _TRITON.match(name):
            return name.startswith(operator) and bool(_ARGUMENT_MARKS.fullmatch(name.removeprefix(operator)))
        return name.startswith("triton_")
    if operator.startswith("aten::") and _TRITON.match(name):
        return False
    return not (_operator_family(operator) in _NO_PRODUCTS and _kernel_family(name) in _PRODUCTS)


@lru_cache(4096)
def _kernel_family(kernel: str) -> str:
    """Empty if the name does not show it."""
    l1 = next((l1 for l1 in L1 if (class_of_name(kernel) or "").startswith(l1)), "")
    return _FAMILY.get(l1, l1)


@lru_cache(4096)
def _operator_family(operator: str) -> str:
    """Empty where an operator may launch anything."""
    l1 = label_calls([Call(operator)])[0].l1 if operator.startswith("aten::") else -1
    return "" if l1 < 0 or L1[l1] == "other" else _FAMILY.get(L1[l1], L1[l1])


def _by_kernels(run: Run, graph: Graph) -> Fit | Pairing:
    """Branches run in any order. So each kernel must be one that only calls with equal arguments launch."""
    alike: dict[tuple[Call, ...], list[int]] = defaultdict(list)
    for i, node in enumerate(graph.nodes):
        alike[node.context.operators].append(i)
    distinct = {(node.context.operators, node.kernels): node for node in graph.nodes}.values()
    waiting = {}
    for kernel in dict.fromkeys(run.kernels):
        callers = {node.context.operators for node in distinct if _may_launch(node, kernel)}
        if not callers:
            return Pairing.GRIDS if any(_may_launch(node, (kernel[0], ())) for node in distinct) else Pairing.NAMES
        waiting[kernel] = [alike[operators] for operators in callers]
    if any(len(lists) > 1 for lists in waiting.values()):
        return Pairing.FORKED
    nodes = []
    for kernel in reversed(run.kernels):
        if not waiting[kernel][0]:
            return Pairing.NAMES
        nodes.append(waiting[kernel][0].pop())
    return Fit(graph, tuple(reversed(nodes)), False)
