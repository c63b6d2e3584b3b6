"""How busy the GPU's units were under each class, from counters or sampled metrics."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from tracegen.analysis.kernel_counters import means, rates
from tracegen.traces.channels import REGISTRY, sampled_metrics
from tracegen.traces.formulas import METRICS, first_metric
from tracegen.traces.launches import ROWS, Launches
from tracegen.traces.recording import Floats, Recording

_COUNTERS = {
    "SM throughput": "compute",
    "Memory throughput": "memory",
    "DRAM throughput": "dram",
    "DRAM read throughput": "dram_read_pct",
    "DRAM write throughput": "dram_write_pct",
    "Tensor cores active": "tensor_cores",
    "SMs active": "sm_pct",
    "Achieved occupancy": "occupancy",
}
"""Each one's name among a kernel's rates, or else in `METRICS`."""
_SPELLINGS = REGISTRY["counters"].sampled
_SAMPLED = {
    "SMs active": _SPELLINGS["SMs Active [Throughput %]"],
    "SM issue slots used": ("SM Issue",),
    "Tensor cores active": _SPELLINGS["Tensor Active [Throughput %]"],
    "DRAM read throughput": _SPELLINGS["DRAM Read Bandwidth [Throughput %]"],
    "DRAM write throughput": _SPELLINGS["DRAM Write Bandwidth [Throughput %]"],
}
"""Their names in the versions of Nsight Systems."""


class Utilisation(TypedDict):
    """The measured share of each of the GPU's units while one class ran."""

    l1: str
    time_ns: int
    measured: dict[str, float]


def utilisation(launches: Launches) -> list[Utilisation]:
    """How busy the GPU's units were under each class, as Nsight Compute or sampled GPU metrics measured it.

    Rows are longest first. Each share is the mean over the launches that have it, weighted by duration.
    """
    r = launches.recording
    if r.provenance.source != "measured" or not (r.metrics or r.samples.metrics):
        return []
    shown, duration = launches.shown, r.duration_ns
    measured: list[dict[str, float]] = [{} for _ in ROWS]
    for title, values in _shares(r):
        for shares, mean in zip(measured, means(shown, values, duration.astype(float), len(ROWS)), strict=True):
            if mean is not None:
                shares.setdefault(title, mean)
    time = np.bincount(shown, duration, len(ROWS))
    rows = np.argsort(-time, kind="stable")
    return [{"l1": ROWS[i], "time_ns": round(time[i]), "measured": measured[i]} for i in rows if measured[i]]


def _shares(r: Recording) -> Iterator[tuple[str, Floats]]:
    if r.metrics:
        found = rates(r)
        for title, name in _COUNTERS.items():
            yield title, found[name] if name in found else first_metric(r, METRICS[name]) / 100
    present = sampled_metrics(r)
    for title, names in _SAMPLED.items():
        for name in filter(present.__contains__, names):
            yield title, r.samples.mean(present[name], r.device, r.start_ns, r.end_ns) / 100
