"""The two channel sets, and each channel's value for each launch."""

from typing import Literal

import numpy as np

from tracegen.traces.metrics import METRICS
from tracegen.traces.recording import SHAPE_COLUMNS, Floats, Recording

ChannelSet = Literal["counters", "launch"]

_PERCENTAGES = {
    "pipe: tensor_op_hmma": "hmma_pct",
    **{f"pipe: {pipe}": f"{pipe}_pct" for pipe in ("xu", "fma", "alu", "lsu", "cbu", "tma")},
    "hit: l2": "l2_hit_pct",
    "atom: lts_atomic_input_pct": "atomic_pct",
    "stall: short_scoreboard": "scoreboard_pct",
    "stall: barrier": "barrier_pct",
}
_THROUGHPUTS = {
    "SMs Active [Throughput %]": "sm_pct",
    "DRAM Read Bandwidth [Throughput %]": "dram_read_pct",
    "DRAM Write Bandwidth [Throughput %]": "dram_write_pct",
    "Tensor Active [Throughput %]": "tensor_pct",
}
_MIX = ("compute_fma", "compute_tensor", "memory_global", "memory_shared", "memory_tma", "control", "misc")

CHANNELS: dict[str, tuple[str, ...]] = {
    "counters": (
        *_PERCENTAGES,
        "pred_on_per_inst_ratio",
        "gmem_coalesce_ratio",
        *_THROUGHPUTS,
        *(f"sass_{kind}" for kind in _MIX),
    ),
    "launch": tuple(f"launch: {name}" for name in ("duration", *SHAPE_COLUMNS)),
}

_WARP = 32
LAUNCH_BITS = (32, 24, 16, 16, 10, 10, 6, 8, 18)
"""Divisors of log2(1 + x) that bring duration, grid, block, registers and shared memory to about [0, 1]."""


def richest_set(recording: Recording) -> ChannelSet:
    return "counters" if recording.metrics and np.isfinite(_counters(recording)).any() else "launch"


def channel_values(recording: Recording, channel_set: str) -> Floats:
    """[channels, launches], NaN where a channel is missing."""
    return _counters(recording) if channel_set == "counters" else _launch(recording)


def missing_channels(recording: Recording, channel_set: str) -> tuple[str, ...]:
    """The channels that no launch has."""
    absent = [np.isnan(row).all() for row in channel_values(recording, channel_set)]
    return tuple(name for name, lacking in zip(CHANNELS[channel_set], absent, strict=True) if lacking)


def _launch(recording: Recording) -> Floats:
    sizes = np.column_stack([recording.duration_ns, recording.shape[:, :-1]])
    return np.vstack([(np.log2(1 + np.maximum(sizes, 0)) / LAUNCH_BITS).T, recording.shape[:, -1] / 100])


def _counters(recording: Recording) -> Floats:
    absent = np.full(len(recording), np.nan)
    m = {short: recording.metrics.get(name, absent) for short, name in METRICS.items()}
    requests = m["ld_requests"] + m["st_requests"] + m["red_requests"] + m["atom_requests"]
    shared = np.maximum(m["lsu_inst"] - requests, 0)
    kinds = [m["fma_inst"], m["tensor_inst"], requests, shared, m["tma_inst"], m["cbu_inst"]]
    # Chips without TMA lack its metric, and then it takes nothing from the remainder.
    counted = m["fma_inst"] + m["tensor_inst"] + m["lsu_inst"] + m["cbu_inst"] + np.nan_to_num(m["tma_inst"])
    rows = [
        *(m[short] / 100 for short in _PERCENTAGES.values()),
        m["threads_on"] / _WARP,
        m["ld_requests"] / np.maximum(m["ld_sectors"], 1),
        *(m[short] / 100 for short in _THROUGHPUTS.values()),
        *(count / np.maximum(m["inst"], 1) for count in (*kinds, m["inst"] - counted)),
    ]
    return np.clip(np.vstack(rows), 0, 1)
