"""The rates and stall reasons of each launch, from whichever Nsight Compute metrics a file has. NaN is unknown."""

import re
from functools import partial

import numpy as np

from tracegen.costs.peaks import peaks_of
from tracegen.traces.formulas import ACTIVE_CYCLES, DRAM_THROUGHPUT, ELAPSED_CYCLES, METRICS, THROUGHPUT, first_metric
from tracegen.traces.recording import Floats, Ints, Recording

_ELAPSED, _ACTIVE = (f".avg.pct_of_peak_sustained_{cycles}" for cycles in ("elapsed", "active"))
_PIPE = r"sm__(inst_executed_pipe_\w+|pipe_\w+_cycles_active)\.avg\.pct_of_peak_sustained_(active|elapsed)"
_SMS = ("launch__sm_count", "# SMs", "device__attribute_multiprocessor_count")
_WAVES = "launch__waves_per_multiprocessor"
_BLOCKS, _THREADS = 200 * 32, 200 * 2048
"""No GPU runs more at once: none has 200 SMs, and an SM holds at most 32 blocks and 2,048 threads."""
_STALL = (
    r"smsp__warp_issue_stalled_(?P<percent>\w{1,40})_per_warp_active\.pct"
    r"|smsp__average_warps_issue_stalled_(?P<cycles>\w{1,40})_per_issue_active\.(?:ratio|pct)"
    r"|Stall (?P<label>[A-Za-z ]{1,40})"
)
_WARP_CYCLES = ("smsp__average_warp_latency_per_inst_issued.ratio", "Warp Cycles Per Issued Instruction")


def rates(r: Recording) -> dict[str, Floats]:
    """Each launch's rates. All but `dram_gb_per_s` and `waves` are shares of the peak over the whole launch."""
    metric = partial(first_metric, r)
    active = _first(metric(METRICS["sm_pct"]) / 100, _over(metric(ACTIVE_CYCLES), metric(ELAPSED_CYCLES)))
    moved = metric("dram__bytes_read.sum", "dram__bytes_op_read.sum")
    moved = _first(metric("dram__bytes.sum"), moved + metric("dram__bytes_write.sum", "dram__bytes_op_write.sum"))
    gb_per_s = _first(metric("dram__bytes.sum.per_second") / 1e9, _over(moved, r.duration_ns.astype(float)))
    of_peak = 100 * _over(gb_per_s, _dram_peak(r))
    tensor = _first(metric(METRICS["tensor_pct"]), metric("sm__pipe_tensor_cycles_active" + _ACTIVE) * active)
    pipes = [
        x * (active if name.endswith(_ACTIVE) else 1) for name, x in r.metrics.items() if re.fullmatch(_PIPE, name)
    ]
    percentages = {
        "compute": metric(THROUGHPUT["sm"]),
        "memory": metric(THROUGHPUT["memory"]),
        "dram": _first(
            metric(*DRAM_THROUGHPUT),
            metric(METRICS["dram_read_pct"]) + metric(METRICS["dram_write_pct"]),
            np.where(of_peak <= 100, of_peak, np.nan),
        ),
        "l2_cache": metric("lts__throughput" + _ELAPSED, "L2 Cache Throughput", "SOL L2 Cache"),
        # The speed-of-light section gives this one over the cycles in which the SMs were active.
        "l1_cache": _first(
            metric("l1tex__throughput" + _ELAPSED),
            metric("l1tex__throughput" + _ACTIVE, "L1/TEX Cache Throughput", "SOL L1/TEX Cache") * active,
        ),
        "tensor_cores": tensor,
        "busiest_pipe": np.fmax.reduce([tensor, *pipes]),
        "occupancy": metric(THROUGHPUT["achieved_occupancy"]),
        "l2_hit_rate": metric(THROUGHPUT["l2_hit"]),
        "l1_hit_rate": metric(THROUGHPUT["l1_hit"]),
    }
    shares = {name: percent / 100 for name, percent in percentages.items()}
    return shares | {"dram_gb_per_s": gb_per_s, "waves": metric(_WAVES)}


def sm_count(r: Recording) -> Floats:
    """The SMs that each launch could use."""
    return first_metric(r, *_SMS)


def small_grid(r: Recording) -> Floats:
    """1 where a launch's blocks are less than one wave, and 0 where they are more.

    The speed-of-light section prints no waves, but its rule says which holds.
    """
    waves, blocks, threads = first_metric(r, _WAVES), r.shape[:, :3].prod(1), r.shape[:, :6].prod(1)
    small, full = (waves < 1) | (blocks < sm_count(r)), (waves >= 1) | (blocks >= _BLOCKS) | (threads >= _THREADS)
    return _first(first_metric(r, "Small Grid"), np.select([small, full], [1, 0], np.nan))


def stalls(r: Recording) -> dict[str, Floats]:
    """For each warp state that was collected, the share of their cycles that each launch's warps spent in it."""
    found: dict[str, Floats] = {}
    cycles = first_metric(r, *_WARP_CYCLES)
    for name, values in r.metrics.items():
        if (match := re.fullmatch(_STALL, name)) and match.lastgroup:
            reason = match[match.lastgroup].lower().replace(" ", "_")
            values = values / 100 if name.endswith(".pct") else values
            share = values if match["percent"] else _over(values, cycles)
            found[reason] = _first(found.get(reason, share), share)
    return found


def means(group: Ints, values: Floats, time: Floats, groups: int) -> list[float | None]:
    """Each group's mean over the launches that have a value, weighted by their time."""
    has = np.isfinite(values)
    totals, times = (np.bincount(group, x * time, groups).tolist() for x in (np.where(has, values, 0), has))
    return [round(total / ns, 4) if ns else None for total, ns in zip(totals, times, strict=True)]


def _dram_peak(r: Recording) -> Floats:
    """In GB/s, from the table of peaks, or else from the memory's clock in kHz and its bus width in bits."""
    peak, sms = np.full(len(r), np.nan), sm_count(r)
    for device in np.unique(r.device).tolist():
        if peaks := peaks_of(r.gpu(device)):
            peak[(r.device == device) & (np.isnan(sms) | (sms == peaks.sms))] = peaks.gb_per_s
    clock, bits = (first_metric(r, f"device__attribute_{x}") for x in ("memory_clock_rate", "global_memory_bus_width"))
    return _first(peak, 2 * clock * bits / 8e6)


def _first(values: Floats, *stand_ins: Floats) -> Floats:
    for stand_in in stand_ins:
        values = np.where(np.isnan(values), stand_in, values)
    return values


def _over(part: Floats, whole: Floats) -> Floats:
    return part / np.where(whole > 0, whole, np.nan)
