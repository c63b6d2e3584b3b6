"""The features that the baselines compute from a trace."""

import numpy as np
from numpy.typing import NDArray

from tracegen.traces.binning import BINS
from tracegen.traces.steps import Steps

Table = NDArray[np.floating]

NEIGHBOURS = 2
_FLOOR = 1e-3
_LAGS = 2 ** np.arange(8)


def summary(trace: Steps) -> Table:
    """Return a vector of each channel's mean, spread, median and extremes while busy, also as logarithms."""
    busy = trace[trace.weight > 0] if trace.weight.any() else trace
    values, weight = np.nan_to_num(busy.values), busy.weight + 1e-9
    mean = np.average(values, 1, weight)
    spread = np.sqrt(np.average((values - mean[:, None]) ** 2, 1, weight))
    plain = np.concatenate([mean, spread, values.min(1), np.median(values, 1), values.max(1)])
    return np.concatenate([plain, np.log(np.abs(plain) + _FLOOR), [len(busy) / len(trace)]])


def rhythm(trace: Steps) -> Table:
    """Return a vector of statistics that ignores the channels: of busy and idle time, or of launches' durations."""
    weight = trace.weight.astype(float)
    busy = weight > weight.max() / 2
    starts = np.flatnonzero(np.diff(busy, prepend=~busy[0]))
    runs = np.diff(starts, append=len(busy))
    lengths = [runs[busy[starts] == state] for state in (True, False)]
    centred = weight - weight.mean()
    return np.array([
        *np.quantile(weight, [0, 0.1, 0.25, 0.5, 0.75, 0.9, 1]), weight.mean(), weight.std(),
        *(x for run in lengths for x in ((len(run), run.mean(), run.std(), run.max()) if len(run) else (0,) * 4)),
        *(centred[lag:] @ centred[:-lag] / (centred @ centred + 1e-9) for lag in _LAGS),
    ])  # fmt: skip


def neighbourhoods(trace: Steps) -> Table:
    """A row per step: its channels, and those of two steps on each side."""
    padded = np.pad(np.nan_to_num(trace.values.T), ((NEIGHBOURS, NEIGHBOURS), (0, 0)))
    return np.hstack([padded[shift : shift + len(trace)] for shift in range(2 * NEIGHBOURS + 1)])


def stored_series(trace: Steps) -> Table:
    """Return the trace as [channels, 512] with 0 in idle bins, as `tensor_input.npz` stores it."""
    return _stretched(np.nan_to_num(trace.values) * np.minimum(trace.weight, 1))


def busy_series(trace: Steps) -> Table:
    """Return the logarithms of the busy steps alone, stretched to [channels, 512]."""
    values = trace.values[:, trace.weight > 0] if trace.weight.any() else trace.values
    return _stretched(np.log(np.abs(np.nan_to_num(values)) + _FLOOR))


def _stretched(values: Table) -> Table:
    return values[:, np.arange(BINS) * values.shape[1] // BINS].astype(np.float32)
