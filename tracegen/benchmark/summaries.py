"""The features that the baselines compute from a trace."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tracegen.networks.batches import condense
from tracegen.networks.features import columns_read, features_of, neighbours_of
from tracegen.traces.binning import BINS
from tracegen.traces.steps import Steps

Table = NDArray[np.floating]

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


def row_features(values: Tensor, trace: Tensor, channel_set: str) -> Table:
    """[rows, features]: all that the network is given of each row, and the features of two rows on each side.

    The arguments are those of `features_of`. A missing value stays NaN.
    """
    around = neighbours_of(features_of(values, channel_set), trace).flatten(1)
    missing = values.isnan()[:, columns_read(channel_set)]
    return torch.cat([features_of(values, channel_set, trace), missing, around], 1).numpy()


def step_features(trace: Steps, channel_set: str) -> Table:
    """[steps, features]: the `row_features` of the row that each step is merged into."""
    values, row = condense(trace)
    return row_features(torch.from_numpy(values), torch.zeros(len(values), dtype=torch.long), channel_set)[row]


def trace_features(trace: Steps, channel_set: str) -> Table:
    """Return the `summary` with NaN for absent channels, their flags, and each derived feature's mean over time."""
    values, row = condense(trace)
    features = features_of(torch.from_numpy(values), channel_set, torch.zeros(len(values), dtype=torch.long)).numpy()
    time = np.bincount(row, trace.weight + 1e-9)
    known = time @ ~np.isnan(features)
    absent, statistics = np.isnan(values).all(0), summary(trace)
    statistics[:-1].reshape(-1, values.shape[1])[:, absent] = np.nan
    return np.concatenate([statistics, absent, time @ np.nan_to_num(features) / np.where(known > 0, known, np.nan)])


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


def stored_series(trace: Steps) -> Table:
    """Return the trace as [channels, 512] with 0 in idle bins, as `tensor_input.npz` stores it."""
    return _stretched(np.nan_to_num(trace.values) * np.minimum(trace.weight, 1))


def busy_series(trace: Steps) -> Table:
    """Return the logarithms of the busy steps alone, stretched to [channels, 512]."""
    values = trace.values[:, trace.weight > 0] if trace.weight.any() else trace.values
    return _stretched(np.log(np.abs(np.nan_to_num(values)) + _FLOOR))


def _stretched(values: Table) -> Table:
    return values[:, np.arange(BINS) * values.shape[1] // BINS].astype(np.float32)
