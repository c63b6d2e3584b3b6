"""Tells a change in a median from the spread of the steps.

Each median stands for a range, from the √n-th of its n steps below it to the √n-th above it. A change is within the
spread if the two ranges overlap. With up to 5 steps, a range goes from the shortest step to the longest. With many, it
is two standard errors to either side, so that of two equal runs the second lies above the first once in 400 times.
"""

from collections.abc import Sequence
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from tracegen.traces.arrays import Floats, Ints, rows_by

Spread = list[float]
"""The two ends of a median's range, as multiples of the median."""

NO_SPREAD = (1.0, 1.0)
_STALL = 2
"""A step that lasts over so many medians is in no range."""
REACH = 1.25
"""A range ends within this factor of its steps' median, so that erratic steps excuse no large change."""


def spread(values: Floats, like: Ints, in_median: NDArray[np.bool_] | None = None) -> Spread | None:
    """The range of the median. Values with the same number in `like` form a group, and None means no group has two.

    Groups are weighted by their sizes. `in_median` selects the values for the median, if those are not all.
    """
    sums, groups = np.zeros(3), rows_by(like).values()
    for rows in groups:
        middle = np.median(values[rows])
        median = np.median(values[rows][in_median[rows]]) if in_median is not None and in_median[rows].any() else middle
        ordered = np.sort(values[rows][values[rows] <= _STALL * middle])
        beyond = max(int((len(ordered) - 1) / 2 - sqrt(len(ordered))), 0)
        low, high = max(ordered[beyond], middle / REACH), min(ordered[-1 - beyond], middle * REACH)
        sums += len(rows) * np.array([min(low, median), max(high, median), median])
    return (sums[:2] / sums[2]).round(9).tolist() if len(groups) < len(values) and sums.all() else None


def noise(medians: Sequence[int | None], spreads: Sequence[Sequence[float] | None]) -> float:
    """The share of the shortest median by which the longest may exceed it while their ranges overlap."""
    known = sorted((ns, *(ends or NO_SPREAD)) for ns, ends in zip(medians, spreads, strict=True) if ns)
    return known[0][2] / known[-1][1] - 1 if known else 0
