"""Whether a workload fits in the simulated GPU's memory."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import torch

from tracegen.simulation.dispatch import Dispatched
from tracegen.simulation.h100 import DRAM_BYTES
from tracegen.workloads.base import Skip
from tracegen.workloads.tensors import tensors_in


def require_room(calls: Sequence[Dispatched]) -> None:
    """Raise `Skip` if one iteration cannot fit, even where each result is freed right after its last use."""
    made: dict[torch.UntypedStorage, int] = {}
    last_used: dict[torch.UntypedStorage, int] = {}
    for i, call in enumerate(calls):
        last_used |= dict.fromkeys(_storages(call.arguments), i)
        results = list(_storages(call.outputs))
        made |= {storage: i for storage in results if storage not in last_used}
        last_used |= dict.fromkeys(results, i)
    inputs = sum(storage.nbytes() for storage in last_used if storage not in made)
    changes = [0] * (len(calls) + 1)
    for storage, i in made.items():
        changes[i] += storage.nbytes()
        changes[last_used[storage] + 1] -= storage.nbytes()
    if (peak := inputs + max(accumulate(changes))) > DRAM_BYTES:
        raise Skip(
            f"does not fit the simulated GPU's {DRAM_BYTES >> 30} GiB: it needs at least {peak / 1e9:,.0f} GB, "
            f"of which its inputs and weights take {inputs / 1e9:,.0f} GB"
        )


def _storages(value: Any) -> Iterator[torch.UntypedStorage]:
    """Views share one. CPU tensors take no room on the GPU, and sparse ones have no storage to count."""
    return (t.untyped_storage() for t in tensors_in(value) if t.is_meta and t.layout == torch.strided)
