"""Tells the kernels and copies that the profiler timed from those that it could not, alike for every reader."""

import numpy as np
from numpy.typing import NDArray

from tracegen.traces.arrays import Ints
from tracegen.traces.caveats import LEFT_OUT
from tracegen.traces.recording import Recording

LATEST_NS = 2**62

_SECOND = 10**9


def timed(start: Ints, end: Ints) -> NDArray[np.bool_]:
    """Say which of a file's kernels and copies have a start, and a duration that is not negative.

    CUPTI writes 0 for a time that it lacks. A clock may also begin at 0, so an event that starts there counts if it
    has a duration and fits the events that start later.
    """
    sound = (start > -LATEST_NS) & (start <= end) & (end < LATEST_NS)
    later = start[sound & (start > 0)]
    first = int(later.min()) if len(later) else 0
    only_an_end = (start == 0) & (np.minimum(end, first) > _SECOND)
    another_clock = (start <= 0) & (start < first - 60 * _SECOND) & (first > 0)
    return sound & ((start != 0) | (end != 0)) & ~only_an_end & ~another_clock


def none_timed(launches: int) -> tuple[str, str]:
    """Return the cause and the remedy for a profile in which none of its `launches` kernels was timed."""
    return f"it has {launches:,} kernels, but no valid start and duration for any", "record the profile again"


def noting_left_out(recording: Recording, launches: int, copies: int = 0) -> Recording:
    """Return the Recording with a flag and a count for the launches, and the copies, that had no valid time."""
    for (flag, key), count in zip(LEFT_OUT.values(), (launches, copies), strict=True):
        if count:
            recording = recording.flagged(flag, **{key: int(count)})
    return recording
