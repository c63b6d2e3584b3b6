"""GPU metrics that were sampled over time, whichever kernel ran."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracegen.traces.arrays import Floats, Ints, no_ints


@dataclass(frozen=True, eq=False)
class Samples:
    """One row per sampling period and device, in start order. A device's periods do not overlap."""

    start_ns: Ints = field(default_factory=no_ints)
    end_ns: Ints = field(default_factory=no_ints)
    device: Ints = field(default_factory=no_ints)
    metrics: dict[str, Floats] = field(default_factory=dict)
    """By the profiler's names and in its units, which are mostly percent; NaN where not sampled."""

    def __len__(self) -> int:
        return len(self.start_ns)

    def __repr__(self) -> str:
        return f"<Samples: {len(self):,} periods of {len(self.metrics):,} metrics>"

    def take(self, rows: NDArray[Any]) -> "Samples":
        """Return the sampling periods that `rows`, an array of indices or a mask, selects."""
        metrics = {name: values[rows] for name, values in self.metrics.items()}
        return Samples(self.start_ns[rows], self.end_ns[rows], self.device[rows], metrics)

    def mean(self, name: str, device: Ints, start: Ints, end: Ints) -> Floats:
        """A metric's mean over each interval on its device, weighted by time; NaN where nothing was sampled."""
        means, values = np.full(len(start), np.nan), self.metrics[name]
        for gpu in np.intersect1d(device, self.device):
            rows, asked = np.flatnonzero((self.device == gpu) & np.isfinite(values)), device == gpu
            if len(rows):
                edges = np.stack([start[asked], np.maximum(end[asked], start[asked] + 1)])
                total, time = (np.diff(self._integral(rows, x, edges), axis=0)[0] for x in (values[rows], 1))
                means[asked] = total / np.where(time > 0, time, np.nan)
        return means

    def _integral(self, rows: Ints, values: Floats | int, times: Ints) -> Floats:
        """The sum of value times nanoseconds, from the first of `rows` up to each time."""
        start, length = self.start_ns[rows], (self.end_ns - self.start_ns)[rows]
        heights = np.broadcast_to(values, len(rows)).astype(float)
        last = np.maximum(np.searchsorted(start, times, "right") - 1, 0)
        before = np.r_[0, np.cumsum(heights * length)]
        return before[last] + heights[last] * np.clip(times - start[last], 0, length[last])
