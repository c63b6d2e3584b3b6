"""The Nsight Compute metrics behind the channels, under their Hopper names."""

_ACTIVE = "avg.pct_of_peak_sustained_active"
_ELAPSED = "pct_of_peak_sustained_elapsed"

DURATION = "gpu__time_duration.sum"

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

ACTIVE_CYCLES, ELAPSED_CYCLES = "sm__cycles_active.avg", "gpc__cycles_elapsed.max"
