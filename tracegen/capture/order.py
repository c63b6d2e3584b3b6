"""Orders workloads so that classes and groups are evenly covered even if a sweep stops early.

Counters cost time per launch, so the starter takes cheap workloads first.
"""

import itertools
import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tracegen.system.errors import InputError
from tracegen.workloads.base import Workload, in_turn
from tracegen.workloads.cuda.motifs import MOTIFS

SUITES = ("ops", "cuda", "kernelbench level 1", "kernelbench other", "bench_cases", "backendbench", "composed")
"""The suites of workloads, in the order in which the starter captures them."""

_SHAPES_FIRST = 5
"""This many shapes of each class in `ops` are captured before the other suites."""
_SHORT = 20
"""A composed program with more launches than this is put off until the other groups are done."""
_TURNS_WITHOUT_A_CLASS = 8
"""Workloads that declare no class span many classes, so each such motif is scheduled as if it were this many."""


def _shuffled(text: str) -> tuple[int, str]:
    return zlib.crc32(text.encode(errors="replace")), text


def _rounds(workloads: Iterable[Workload]) -> list[list[Workload]]:
    """Divide workloads into rounds. Round n holds the nth variant of every group, alternating between the classes."""
    classes: dict[str, dict[tuple[str, str], list[Workload]]] = defaultdict(lambda: defaultdict(list))
    for w in sorted(workloads, key=lambda w: _shuffled(w.name)):
        name = w.declared or f"{w.motif} {_shuffled(w.group)[0] % _TURNS_WITHOUT_A_CLASS}"
        classes[name][w.motif, w.group].append(w)
    depth = max((len(variants) for groups in classes.values() for variants in groups.values()), default=0)
    return [
        in_turn([variants[n] for variants in groups.values() if n < len(variants)] for groups in classes.values())
        for n in range(depth)
    ]


def balanced(workloads: Iterable[Workload], shard: int = 0, shards: int = 1) -> list[Workload]:
    """Return shard number `shard` of `shards`: every `shards`-th workload of the concatenated `_rounds`.

    The order depends only on the workloads, so separate processes agree on who captures which.
    """
    if not 0 <= shard < shards:
        raise InputError(
            f"shard={shard} is out of range for shards={shards}; shard must be at least 0 and below shards"
        )
    return [workload for round_ in _rounds(workloads) for workload in round_][shard::shards]


def suite_of(workload: Workload) -> str:
    """Return the workload's suite: its motif, except that the CUDA motifs form one suite and KernelBench two."""
    if workload.motif == "kernelbench":
        return "kernelbench level 1" if workload.variant.startswith("L1_") else "kernelbench other"
    return "cuda" if workload.motif in MOTIFS else workload.motif


def starter_order(workloads: Iterable[Workload], launches: Mapping[str, int] | None = None) -> list[Workload]:
    """Return the workloads in capture order: one variant of each group, suite by suite, then the further variants.

    `launches` maps a workload's name to the number of launches that ncu would profile, where a timeline has shown it.
    """
    known = launches or {}
    by_suite: dict[str, list[Workload]] = {name: [] for name in SUITES}
    for workload in workloads:
        by_suite.setdefault(suite_of(workload), []).append(workload)
    rounds = {name: _unchanged_first(members) or [[]] for name, members in by_suite.items()}
    first = {name: suite[0] for name, suite in rounds.items()}

    more_shapes = [w for w, turn in zip(first["ops"], _turns(first["ops"]), strict=True) if turn >= _SHAPES_FIRST]
    long = [w for w in first["composed"] if known.get(w.name, math.inf) > _SHORT] if known else []
    later = {w.name for w in (*more_shapes, *long)}
    tiers = [*([w for w in tier if w.name not in later] for tier in first.values()), more_shapes, long]
    for depth in range(1, max(map(len, rounds.values()))):
        tiers += [suite[depth] for suite in rounds.values() if depth < len(suite)]
    return [workload for tier in tiers for workload in _cheapest_first(tier, known)]


def _unchanged_first(workloads: list[Workload]) -> list[list[Workload]]:
    """As `_rounds`, but each KernelBench problem's unchanged variant comes first, since other dtypes may not run."""
    written = [w for w in workloads if w.motif == "kernelbench" and "/" not in w.variant]
    return _rounds(written) + _rounds(w for w in workloads if "/" in w.variant) if written else _rounds(workloads)


def _turns(workloads: Sequence[Workload]) -> list[int]:
    """For each workload, how many of its kind precede it: of its motif for CUDA and KernelBench, else of its class."""
    turns: dict[str | None, Iterator[int]] = defaultdict(itertools.count)
    return [next(turns[w.motif if w.motif in (*MOTIFS, "kernelbench") else w.declared]) for w in workloads]


def _cheapest_first(tier: list[Workload], known: Mapping[str, int]) -> list[Workload]:
    """The cheapest of each kind, then the second cheapest of each, and so on. An unknown cost counts as high."""
    by_cost = sorted(tier, key=lambda workload: known.get(workload.name, math.inf))
    return [workload for _, workload in sorted(zip(_turns(by_cost), by_cost, strict=True), key=lambda pair: pair[0])]
