"""What limits each kernel, by the thresholds of Nsight Compute's speed-of-light rule. See docs/predict.md."""

from typing import TypedDict, cast

import numpy as np

from tracegen.analysis import kernel_counters
from tracegen.analysis.call_costs import gpu_kinds
from tracegen.analysis.per_step import ranked, table
from tracegen.traces.launches import ROWS, Launches
from tracegen.traces.recording import Floats, Ints, Recording

LIMITS = ("dram", "l2", "l1", "compute", "latency", "too_few_blocks", "")
"""The values of `limited_by`. It is empty where the counters do not tell."""

_BUSY, _SATURATED = 0.6, 0.8
"""Below the first share, no unit is the limit. From the second, a unit is one whatever the others do."""
_AGREEING = 2 / 3
"""A row has a limit if the launches with that limit take this share of its time."""
_STALLS, _LEAST_STALL, _HIGH_STALL = 3, 0.05, 0.3

_Key = tuple[str, str | None, tuple[int, ...], tuple[int, ...]]
"""A kernel's name, kind of GPU, grid and block. An unknown grid or block is empty."""


class Limit(TypedDict):
    """The launches of one kernel, grid and block on one kind of GPU.

    Rates are means weighted by duration, and None if they were not collected. `compute` to `l1_hit_rate` are shares.
    """

    name: str
    l1: str
    """The class. The cache is `l1_cache`."""
    grid: list[int] | None
    block: list[int] | None
    launches: int
    summed_ns: int
    limited_by: str
    compute: float | None
    memory: float | None
    """That of the busiest part of the memory system."""
    dram: float | None
    l2_cache: float | None
    l1_cache: float | None
    tensor_cores: float | None
    busiest_pipe: float | None
    """Of the SM's pipes that were collected. `compute` is at least as high."""
    occupancy: float | None
    l2_hit_rate: float | None
    l1_hit_rate: float | None
    dram_gb_per_s: float | None
    waves: float | None
    """The grid's blocks over those that the GPU can run at once."""
    stalls: dict[str, float]
    """Up to three stall reasons, each with its share of the warps' cycles, largest first."""
    limits_ns: dict[str, int]
    """The summed time of the launches with each limit, longest first."""
    gpu: str | None


def limits(launches: Launches) -> list[Limit]:
    """Return the entry `limits` of `summary.json`, longest first. It is empty without measured counters."""
    r = launches.recording
    if r.provenance.source != "measured" or not r.metrics:
        return []
    rates, stalls = kernel_counters.rates(r), kernel_counters.stalls(r)
    if all(np.isnan(values).all() for name, values in (rates | stalls).items() if name != "waves"):
        return []
    keys, row = _kernels(r)
    time = np.maximum(r.duration_ns, 1e-3)
    counts, summed = np.bincount(row), np.bincount(row, r.duration_ns)
    classes = table(row, len(keys), launches.shown, len(ROWS), time).argmax(1)
    by_limit = table(row, len(keys), _limited_by(r, rates), len(LIMITS), time)
    agreed = np.where(by_limit.max(1) >= _AGREEING * by_limit.sum(1), by_limit.argmax(1), -1)
    means, stalled = (
        {name: kernel_counters.means(row, x, time, len(keys)) for name, x in found.items()} for found in (rates, stalls)
    )
    rows = [
        {
            "name": name,
            "l1": ROWS[classes[i]],
            "grid": list(grid) or None,
            "block": list(block) or None,
            "launches": int(counts[i]),
            "summed_ns": round(summed[i]),
            "limited_by": LIMITS[agreed[i]],
            **{rate: values[i] for rate, values in means.items()},
            "stalls": _top_stalls({reason: shares[i] or 0 for reason, shares in stalled.items()}),
            "limits_ns": ranked(LIMITS[:-1], by_limit[i, :-1]),
            "gpu": gpu,
        }
        for i, (name, gpu, grid, block) in enumerate(keys)
    ]
    return sorted(cast(list[Limit], rows), key=lambda row: -row["summed_ns"])


def limit_rows(r: Recording, rows: list[Limit]) -> Ints:
    """For each launch, the index of its row among these `limits`."""
    index = {(x["name"], x["gpu"], tuple(x["grid"] or ()), tuple(x["block"] or ())): i for i, x in enumerate(rows)}
    keys, key_id = _kernels(r)
    return np.array([index[key] for key in keys])[key_id]


def _kernels(r: Recording) -> tuple[list[_Key], Ints]:
    """The distinct keys, and each launch's index into them."""
    gpus, gpu_id = gpu_kinds(r)
    columns = np.column_stack([r.name_id, gpu_id, np.nan_to_num(r.shape[:, :6]).astype(np.int64)])
    distinct, index = np.unique(columns, axis=0, return_inverse=True)
    keys: list[_Key] = []
    for name, gpu, *sizes in distinct.tolist():
        grid, block = (tuple(part) if all(part) else () for part in (sizes[:3], sizes[3:]))
        keys.append((r.names[name], gpus[gpu].name, grid, block))
    return keys, index


def _limited_by(r: Recording, rates: dict[str, Floats]) -> Ints:
    """Each launch's index into `LIMITS`. A comparison with a missing counter is false, so it decides nothing."""
    units = np.array([rates[unit] for unit in ("dram", "l2_cache", "l1_cache")])
    memory = np.where(np.isnan(rates["memory"]), units.max(0), rates["memory"])
    complete = ~np.isnan(rates["compute"] + memory)
    # Where a throughput is missing, its busiest known part is a lower bound.
    compute = np.nan_to_num(np.where(np.isnan(rates["compute"]), rates["busiest_pipe"], rates["compute"]))
    memory = np.nan_to_num(np.where(np.isnan(memory), np.fmax.reduce(units), memory))
    busiest = np.maximum(compute, memory)
    bound, idle = busiest >= np.where(complete, _BUSY, _SATURATED), busiest < _BUSY
    small, blocks = kernel_counters.small_grid(r), r.shape[:, :3].prod(1)
    # With half of the SMs unused, DRAM is the only unit that could still be saturated.
    few = (complete & (small == 1)) | ((blocks < kernel_counters.sm_count(r) / 2) & (rates["dram"] < _BUSY))
    return np.select(
        [bound & (compute >= memory), bound, idle & few, idle & complete & (small == 0)],
        [LIMITS.index("compute"), _memory_unit(units, memory), *map(LIMITS.index, ("too_few_blocks", "latency"))],
        LIMITS.index(""),
    )


def _memory_unit(units: Floats, memory: Floats) -> Ints:
    """The unit whose throughput is the memory's. It need not be the highest: L2's also counts its inner links.

    Where a unit was not collected, another has to match closely.
    """
    distance = np.nan_to_num(abs(units - memory), nan=np.inf)
    matches = distance.min(0) <= np.where(np.isnan(units).any(0), 0.01, 0.1) * memory
    return np.where(matches, distance.argmin(0), LIMITS.index(""))


def _top_stalls(shares: dict[str, float]) -> dict[str, float]:
    """Where only some reasons were collected, a small one is left out, since the others may all be larger."""
    least = max(min(1 - sum(shares.values()), _HIGH_STALL), _LEAST_STALL)
    listed = [reason for reason, share in shares.items() if share >= least and reason != "selected"]
    return {reason: shares[reason] for reason in sorted(listed, key=lambda reason: -shares[reason])[:_STALLS]}
