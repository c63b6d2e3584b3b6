"""The order of a sweep, such that one cut short is still balanced."""

import zlib
from collections import defaultdict
from collections.abc import Iterable

from tracegen.errors import InputError
from tracegen.workloads.base import Workload
from tracegen.workloads.turns import in_turn

_TURNS_WITHOUT_A_CLASS = 8
"""A motif whose workloads declare no class holds many, so it counts as this many."""


def _shuffled(text: str) -> tuple[int, str]:
    return zlib.crc32(text.encode(errors="replace")), text


def rounds(workloads: Iterable[Workload]) -> list[list[Workload]]:
    """Each round has one more variant of every group, with the classes taken in turn."""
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
    """Every `shards`-th workload in balanced order. The order depends on the workloads alone."""
    if not 0 <= shard < shards:
        raise InputError(f"shard={shard} is not one of shards={shards}; count shards from 0")
    return [workload for round_ in rounds(workloads) for workload in round_][shard::shards]
