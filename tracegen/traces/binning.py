"""Time-weighted binning of launches."""

from dataclasses import dataclass

import numpy as np

from tracegen.traces.arrays import Floats, Ints, integral

BINS = 512


def covered_before(start: Ints, end: Ints, times: Ints) -> Ints:
    """For each time, the nanoseconds before it during which at least one interval was open."""
    if not len(start):
        return np.zeros(len(times), np.int64)
    order = np.argsort(start, kind="stable")
    start, reach = start[order], np.maximum.accumulate(end[order])
    start = np.maximum(start, np.r_[start[0], reach[:-1]])
    return integral(start, np.maximum(reach - start, 0), 1, times)


def covered(start: Ints, end: Ints) -> int:
    """The nanoseconds during which at least one interval was open."""
    return int(covered_before(start, end, np.array([end.max(initial=0)]))[0])


def busy_share(start: Ints, end: Ints, edges: Ints) -> Floats:
    """The share of each bin during which a kernel ran. One too short to time counts as 1 ns."""
    return np.diff(covered_before(start, np.maximum(end, start + 1), edges)) / np.maximum(np.diff(edges), 1)


@dataclass(frozen=True)
class Bins:
    """Equal bins from the first launch to the last, with one row for each launch that touches a bin."""

    edges: Ints
    busy: Floats
    launch: Ints
    bin: Ints
    overlap_ns: Ints

    @classmethod
    def over(cls, start: Ints, end: Ints) -> "Bins":
        """Cut the time that these launches span into `BINS` bins. A launch of no duration counts as 1 ns."""
        end = np.maximum(end, start + 1)
        whole, rest = divmod(max(int(end.max() - start.min()), BINS), BINS)
        steps = np.arange(BINS + 1)
        edges = start.min() + steps * whole + steps * rest // BINS
        first = np.searchsorted(edges, start, side="right") - 1
        touched = np.searchsorted(edges, end, side="left") - first
        launch = np.repeat(np.arange(len(start)), touched)
        bin_ = np.arange(len(launch)) - np.repeat(np.cumsum(touched) - touched - first, touched)
        overlap = np.minimum(end[launch], edges[bin_ + 1]) - np.maximum(start[launch], edges[bin_])
        return cls(edges, busy_share(start, end, edges), launch, bin_, overlap)

    def mean(self, values: Floats) -> Floats:
        """[channels, bins]: the mean of per-launch values, weighted by time; NaN where none is known."""
        rows = values[:, self.launch]
        weights = np.isfinite(rows) * self.overlap_ns
        total = np.array([np.bincount(self.bin, row, len(self.busy)) for row in np.nan_to_num(rows) * weights])
        time = np.array([np.bincount(self.bin, row, len(self.busy)) for row in weights])
        return np.divide(total, time, out=np.full(total.shape, np.nan), where=time > 0)

    def time_per(self, index: Ints, count: int) -> Floats:
        """[bins, count]: the nanoseconds that the launches of each index spent in each bin."""
        cells = self.bin * count + index[self.launch]
        return np.bincount(cells, self.overlap_ns, len(self.busy) * count).reshape(-1, count).astype(float)
