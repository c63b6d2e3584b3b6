"""Reads the GPU metrics that `nsys profile --gpu-metrics-devices=all` samples over time."""

import numpy as np

from tracegen.readers.nsys.database import Database
from tracegen.traces.samples import Samples

_VALUES, _NAMES = "GPU_METRICS", "TARGET_INFO_GPU_METRICS"
_COLUMNS = ("timestamp", "typeId", "metricId", "value")
_ROW = np.dtype([("time", np.int64), ("metric", np.int64), ("value", np.float64)])
_SOUND = (
    f"typeof(timestamp) = 'integer' AND timestamp BETWEEN {-(2**61)} AND {2**61} "
    "AND typeof(metricId) = 'integer' AND typeof(value) IN ('integer', 'real') AND value BETWEEN -1e30 AND 1e30"
)
_GPU_BITS = 0xFF
"""The low byte of a `typeId` is the GPU's id, as in the analysis recipes that come with Nsight Systems."""
_LONGEST_PERIOD = 2
"""In usual periods. Where the next sample comes later, the time between them was not sampled."""


def read_samples(database: Database) -> Samples:
    """Return the sampled metrics of all GPUs, if there are any. They are keyed by name, as their ids vary by file."""
    if not database.columns(_VALUES).issuperset(_COLUMNS):
        return Samples()
    names: dict[int, dict[int, str]] = {}
    for type_id, metric, name in database.rows(_NAMES, ["typeId", "metricId", "metricName"]):
        if isinstance(type_id, int) and isinstance(metric, int):
            names.setdefault(type_id, {})[metric] = str(name)
    parts = [_of_one_gpu(database, type_id, names[type_id]) for type_id in sorted(names)]
    if not (parts := [part for part in parts if len(part)]):
        return Samples()
    start, end, device = np.hstack([[part.start_ns, part.end_ns, part.device] for part in parts])
    metrics = {
        name: np.hstack([part.metrics.get(name, np.full(len(part), np.nan)) for part in parts])
        for name in sorted({name for part in parts for name in part.metrics})
    }
    return Samples(start, end, device, metrics).take(np.argsort(start, kind="stable"))


def _of_one_gpu(database: Database, type_id: int, names: dict[int, str]) -> Samples:
    """A sample covers the period that starts at its timestamp; `SM Active` fits the kernels best that way."""
    listed = database.rows(_VALUES, ["timestamp", "metricId", "value"], f"typeId = {type_id} AND {_SOUND}")
    rows = np.fromiter(listed, _ROW)
    start, place = np.unique(rows["time"], return_inverse=True)
    if len(start) < 2:  # one sample does not show how long a period is
        return Samples()
    gaps = np.diff(start)
    usual = int(np.median(gaps))
    end = start + np.r_[np.where(gaps > _LONGEST_PERIOD * usual, usual, gaps), usual]
    metrics = {}
    for metric, name in names.items():
        if (own := rows["metric"] == metric).any():
            metrics[name] = np.full(len(start), np.nan)
            metrics[name][place[own]] = rows["value"][own]
    return Samples(start, end, np.full(len(start), type_id & _GPU_BITS), metrics)
