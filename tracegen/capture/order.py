"""Orders a sweep's workloads so that classes and groups are evenly covered even if it stops early."""

import zlib
from collections import defaultdict
from collections.abc import Iterable

from tracegen.errors import InputError
from tracegen.workloads.base import Workload
from tracegen.workloads.turns import in_turn

_TURNS_WITHOUT_A_CLASS = 8
"""Workloads that declare no class span many classes, so each such motif is scheduled as if it were this many."""


def _shuffled(text: str) -> tuple[int, str]:
    return zlib.crc32(text.encode(errors="replace")), text


def rounds(workloads: Iterable[Workload]) -> list[list[Workload]]:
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
    """Return shard number `shard` of `shards`: every `shards`-th workload of the concatenated `rounds`.

    The order depends only on the workloads, so separate processes agree on who captures which.
    """
    if not 0 <= shard < shards:
        raise InputError(
            f"shard={shard} is out of range for shards={shards}; shard must be at least 0 and below shards"
        )
    return [workload for round_ in rounds(workloads) for workload in round_][shard::shards]
