"""The Nsight Compute metrics behind the channels, under their Hopper names, and each set's formulas.

A formula gives [channels, launches], with NaN where a channel is missing.
"""

from functools import reduce

import numpy as np

from tracegen.traces.recording import SHAPE_COLUMNS, Floats, Recording

_ACTIVE = "avg.pct_of_peak_sustained_active"
_ELAPSED = "pct_of_peak_sustained_elapsed"
DURATION = "gpu__time_duration.sum"
ACTIVE_CYCLES, ELAPSED_CYCLES = "sm__cycles_active.avg", "gpc__cycles_elapsed.max"

METRICS: dict[str, str] = {
    "hmma_pct": f"sm__pipe_tensor_op_hmma_cycles_active.{_ACTIVE}",
    **{f"{pipe}_pct": f"sm__inst_executed_pipe_{pipe}.{_ACTIVE}" for pipe in ("xu", "fma", "alu", "lsu", "cbu", "tma")},
    "l2_hit_pct": "lts__t_sector_hit_rate.pct",
    "atomic_pct": f"lts__d_atomic_input_cycles_active.avg.{_ELAPSED}",
    "scoreboard_pct": "smsp__warp_issue_stalled_short_scoreboard_per_warp_active.pct",
    "barrier_pct": "smsp__warp_issue_stalled_barrier_per_warp_active.pct",
    "threads_on": "smsp__thread_inst_executed_pred_on_per_inst_executed.ratio",
    **{f"{op}_requests": f"l1tex__t_requests_pipe_lsu_mem_global_op_{op}.sum" for op in ("ld", "st", "red", "atom")},
    "ld_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "sm_pct": f"sm__cycles_active.avg.{_ELAPSED}",
    "dram_read_pct": f"dram__bytes_read.sum.{_ELAPSED}",
    "dram_write_pct": f"dram__bytes_write.sum.{_ELAPSED}",
    "tensor_pct": f"sm__pipe_tensor_cycles_active.avg.{_ELAPSED}",
    **{f"{pipe}_inst": f"smsp__inst_executed_pipe_{pipe}.sum" for pipe in ("fma", "tensor", "tma", "cbu", "lsu")},
    "inst": "smsp__inst_executed.sum",
}  # fmt: skip
"""Our short name for each metric. `Recording.metrics` is keyed by the full names."""

THROUGHPUT: dict[str, str] = {
    "sm": f"sm__throughput.avg.{_ELAPSED}",
    "memory": f"gpu__compute_memory_throughput.avg.{_ELAPSED}",
    "dram": f"gpu__dram_throughput.avg.{_ELAPSED}",
    "l1_hit": "l1tex__t_sector_hit_rate.pct",
    "l2_hit": METRICS["l2_hit_pct"],
    "achieved_occupancy": f"sm__warps_active.{_ACTIVE}",
}
"""The percentages that ordinary Nsight Compute files hold. `capture` and `record` ask only for `METRICS`."""
DRAM_THROUGHPUT = (THROUGHPUT["dram"], f"dram__throughput.avg.{_ELAPSED}")
"""ncu's sections collect the first. Files made with --metrics mostly have the second instead."""

# The `counters` channels that are one percentage each, with its key in `METRICS`.
_PERCENTAGES = {
    "pipe: tensor_op_hmma": "hmma_pct",
    **{f"pipe: {pipe}": f"{pipe}_pct" for pipe in ("xu", "fma", "alu", "lsu", "cbu", "tma")},
    "hit: l2": "l2_hit_pct",
    "atom: lts_atomic_input_pct": "atomic_pct",
    "stall: short_scoreboard": "scoreboard_pct",
    "stall: barrier": "barrier_pct",
}
_ACTIVITIES = {
    "SMs Active [Throughput %]": "sm_pct",
    "DRAM Read Bandwidth [Throughput %]": "dram_read_pct",
    "DRAM Write Bandwidth [Throughput %]": "dram_write_pct",
    "Tensor Active [Throughput %]": "tensor_pct",
}
_MIX = ("compute_fma", "compute_tensor", "memory_global", "memory_shared", "memory_tma", "control", "misc")

COUNTER_NAMES = (
    *_PERCENTAGES,
    "pred_on_per_inst_ratio",
    "gmem_coalesce_ratio",
    *_ACTIVITIES,
    *(f"sass_{kind}" for kind in _MIX),
)
THROUGHPUT_NAMES = tuple(f"throughput: {name}" for name in THROUGHPUT)
LAUNCH_NAMES = tuple(f"launch: {name}" for name in ("duration", *SHAPE_COLUMNS))
LAUNCH_BITS = (32, 24, 16, 16, 10, 10, 6, 8, 18)
"""Divisors of log2(1 + x) that bring duration, grid, block, registers and shared memory to about [0, 1]."""


def first_metric(recording: Recording, *names: str) -> Floats:
    """Return for each launch the first of these metrics that was collected, or NaN."""
    columns = [recording.metrics[name] for name in names if name in recording.metrics]
    return reduce(_or_else, columns) if columns else np.full(len(recording), np.nan)


def _or_else(values: Floats, stand_in: Floats) -> Floats:
    return np.where(np.isnan(values), stand_in, values)


def counters(recording: Recording) -> Floats:
    """Return KernelSight's 24 channels, each clamped to [0, 1]. docs/reference.md gives their formulas."""
    m = {short: first_metric(recording, name) for short, name in METRICS.items()}
    # Many files lack the SMs' elapsed cycles, and have those of the GPC that ran longest.
    active, elapsed = (first_metric(recording, name) for name in (ACTIVE_CYCLES, ELAPSED_CYCLES))
    m["sm_pct"] = _or_else(m["sm_pct"], 100 * active / np.maximum(elapsed, 1))
    requests = m["ld_requests"] + m["st_requests"] + m["red_requests"] + m["atom_requests"]
    shared = np.maximum(m["lsu_inst"] - requests, 0)
    kinds = [m["fma_inst"], m["tensor_inst"], requests, shared, m["tma_inst"], m["cbu_inst"]]
    # Chips without TMA lack its metric, and then it takes nothing from the remainder.
    counted = m["fma_inst"] + m["tensor_inst"] + m["lsu_inst"] + m["cbu_inst"] + np.nan_to_num(m["tma_inst"])
    rows = [
        *(m[short] / 100 for short in _PERCENTAGES.values()),
        m["threads_on"] / 32,  # the threads of a warp
        m["ld_requests"] / np.maximum(m["ld_sectors"], 1),
        *(m[short] / 100 for short in _ACTIVITIES.values()),
        *(count / np.maximum(m["inst"], 1) for count in (*kinds, m["inst"] - counted)),
    ]
    return np.clip(np.vstack(rows), 0, 1)


def throughput(recording: Recording) -> Floats:
    """Return the six percentages of the `throughput` set as fractions, each clamped to [0, 1]."""
    m = {short: first_metric(recording, name) for short, name in THROUGHPUT.items()}
    m["dram"] = first_metric(recording, *DRAM_THROUGHPUT)
    return np.clip(np.vstack(list(m.values())) / 100, 0, 1)


def launch_shapes(recording: Recording) -> Floats:
    """Return the `launch` set: scaled logarithms of duration, grid, block, registers and shared memory; occupancy."""
    values = np.vstack([recording.duration_ns, recording.shape.T])
    for row, bits in zip(values[:-1], LAUNCH_BITS, strict=True):  # row by row, which needs little further memory
        row[:] = np.log2(1 + np.maximum(row, 0)) / bits
    values[-1] /= 100
    return values
