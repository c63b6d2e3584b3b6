"""The array types of a Recording, and finding the intervals that reach into a window of time."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

NO_TIME = np.iinfo(np.int64).min
"""Stands for a time that is unknown. -1 cannot, since Nsight Systems has negative times."""
_MOST_CARRIED = 256


def no_ints() -> Ints:
    """Return an empty int64 array, the default for a column without rows."""
    return np.zeros(0, np.int64)


def overlapping(start: Ints, end: Ints, window_start: Ints, window_end: Ints) -> Iterator[Ints]:
    """For each window, the indices of the intervals that touch it. Intervals and windows are in start order.

    Each window is stretched to the start of the next, and the first and last without limit. So every interval is
    in at least one window. Of those that began before a window only the latest 256 count, since ranges that are never
    closed pile up without end.
    """
    lows = np.r_[NO_TIME, np.minimum.accumulate(window_start[::-1])[::-1][1:]]
    highs = np.maximum.accumulate(np.maximum(window_end, np.r_[lows[1:], np.iinfo(np.int64).max]))
    rows, seen = no_ints(), 0
    for low, begun in zip(lows, np.searchsorted(start, highs, "right"), strict=True):
        rows, seen = np.r_[rows, seen:begun], begun
        rows = rows[end[rows] >= low]
        rows = rows[max(np.count_nonzero(start[rows] < low) - _MOST_CARRIED, 0) :]
        yield rows
