"""The names and units under which files hold the values that we use."""

import re

from tracegen.traces.metrics import DURATION, METRICS

REGISTERS = "launch__registers_per_thread"
STATIC_SHARED = "launch__shared_mem_per_block_static"
DYNAMIC_SHARED = "launch__shared_mem_per_block_dynamic"
THEORETICAL_OCCUPANCY = "sm__maximum_warps_per_active_cycle_pct"
WAVES = "launch__waves_per_multiprocessor"

_WARP_CYCLES = "smsp__average_warp_latency_per_inst_issued.ratio"
_STALLED = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio"

SHARES = {
    METRICS["scoreboard_pct"]: (_STALLED.format("short_scoreboard"), _WARP_CYCLES),
    METRICS["barrier_pct"]: (_STALLED.format("barrier"), _WARP_CYCLES),
    METRICS["sm_pct"]: ("sm__cycles_active.avg", "sm__cycles_elapsed.avg"),
}
"""Percentages that are by definition a part over a whole, which ncu's own sections collect instead."""

_LABELS = {
    DURATION: ("Duration", "gpu__time_duration.avg"),
    METRICS["l2_hit_pct"]: ("L2 Hit Rate",),
    METRICS["threads_on"]: ("Avg. Not Predicated Off Threads Per Warp",),
    METRICS["inst"]: ("Executed Instructions",),
    REGISTERS: ("Registers Per Thread",),
    STATIC_SHARED: ("Static Shared Memory Per Block",),
    DYNAMIC_SHARED: ("Dynamic Shared Memory Per Block",),
    THEORETICAL_OCCUPANCY: ("Theoretical Occupancy",),
    WAVES: ("Waves Per SM",),
}

_EQUALS = (
    (r"_op_hmma", "_subpipe_hmma"),  # Blackwell
    (r"^dram__bytes_", "dram__bytes_op_"),  # GB202
    (r"\.avg\.pct_of_peak", ".sum.pct_of_peak"),  # A mean and a sum are the same share of their own peaks.
    (r"\.sum\.pct_of_peak", ".avg.pct_of_peak"),
    (r"^smsp__(inst_executed\w*\.sum)$", r"sm__\1"),  # An SM's count is the sum over its partitions.
)


def _spellings(metric: str) -> tuple[str, ...]:
    names = [metric]
    for pattern, replacement in _EQUALS:
        names += [re.sub(pattern, replacement, name) for name in names]
    return tuple(dict.fromkeys([*names, *_LABELS.get(metric, ())]))


SPELLINGS = {
    metric: _spellings(metric)
    for metric in (*METRICS.values(), *_LABELS, *(term for terms in SHARES.values() for term in terms))
}
"""For each metric, the names that a file may give it, best first."""

TEXTS = {
    "name": ("Demangled Name", "Kernel Name", "Function Name", "Mangled Name"),
    "grid": ("Grid Size",),
    "block": ("Block Size",),
    "device": ("Device", "launch__device_id", "device__attribute_device_index"),
    "stream": ("Stream", "launch__stream_id"),
    "gpu": ("device__attribute_display_name", "Device Name"),
    "capability": ("CC",),
    "major": ("device__attribute_compute_capability_major",),
    "minor": ("device__attribute_compute_capability_minor",),
    **{f"{part}_{axis}": (f"launch__{part}_dim_{axis}",) for part in ("grid", "block") for axis in "xyz"},
}
"""Likewise for what describes a launch."""

USED = frozenset(name for table in (SPELLINGS, TEXTS) for names in table.values() for name in names)

_PREFIXES = {"": 1.0, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_SECONDS = {"n": 1.0, "u": 1e3, "\N{MICRO SIGN}": 1e3, "m": 1e6, "": 1e9}
_COUNTED = ("inst", "request", "sector", "cycle", "warp", "thread", "register/thread")

_TIME = {prefix + unit: scale for prefix, scale in _SECONDS.items() for unit in ("s", "second")}
_BYTES = {prefix + unit: scale for prefix, scale in _PREFIXES.items() for unit in ("byte", "byte/block")}
_COUNTS = {prefix + unit: scale for prefix, scale in _PREFIXES.items() for unit in _COUNTED}
_UNITS = {DURATION: _TIME, STATIC_SHARED: _BYTES, DYNAMIC_SHARED: _BYTES}


def scale(metric: str, unit: str) -> float | None:
    """The factor to the metric's base unit, or None for a unit that it cannot have. Blank is the base unit."""
    units = _UNITS.get(metric, {"%": 1.0} if "pct" in metric else _COUNTS)
    return units.get(unit) if unit else 1.0
