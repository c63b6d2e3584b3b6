"""Cuts a timeline down to its iterations, and checks that the profiler lost none of their kernels.

CUPTI 12.6 to 13.0 loses the first kernels of a process's later profiles, and Kineto drops those whose times fall
outside the profile. So a profile holds throwaway kernels, then the iterations in a range, then one more throwaway.
"""

import re
from dataclasses import replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracegen.capture.worker import LostKernels
from tracegen.traces.arrays import NO_TIME, SpanLabel
from tracegen.traces.recording import Recording

RANGE = "tracegen::iterations"

_LAUNCH_CALL = re.compile(r"Launch(Cooperative)?Kernel")
_SKEW_NS = 10**9
"""A kernel that starts this long before its range has a time from another clock."""


def whole_iterations(profile: Recording, iterations: int) -> tuple[Recording, int]:
    """Return the part of `profile` inside the range `RANGE`, in which the workload ran `iterations` times.

    It is empty if the workload launches nothing. Also returns how many throwaway kernels the profiler kept before
    the range. Raises `LostKernels` if the profiler may have lost any kernel of that range.
    """
    spans = profile.spans
    marks = np.array([label == SpanLabel("range", RANGE) for label in spans.labels], bool)[spans.label_id]
    if marks.sum() != 1 or profile.call_ns is None:
        raise LostKernels("the profile lacks the range of the iterations")
    begin, end = int(spans.start_ns[marks][0]), int(spans.end_ns[marks][0])

    timed = (profile.duration_ns > 0) & (profile.start_ns > begin - _SKEW_NS) & (profile.end_ns < end + _SKEW_NS)
    called = np.where(profile.call_ns > NO_TIME, profile.call_ns, profile.start_ns)
    before, after = timed & (called < begin), timed & (called > end)
    # With a kernel on each side, no loss at the ends has reached the range, even of kernels that have no call.
    if not before.any() or not after.any():
        raise LostKernels(f"the profiler lost the {'last' if before.any() else 'first'} kernels of the profile")

    inside = profile.take(np.flatnonzero(timed & ~before & ~after))
    kept = replace(
        inside,
        spans=spans.take((spans.start_ns >= begin) & (spans.end_ns <= end) & ~marks),
        contexts=tuple(
            msgspec.structs.replace(context, ranges=tuple(name for name in context.ranges if name != RANGE))
            for context in inside.contexts
        ),
    )
    answered = calls_with_kernels(kept)
    if not answered.all():
        raise LostKernels(f"{(~answered).sum()} of {len(answered)} launch calls have no kernel in the profile")
    if len(kept) > len(answered) and len(kept) % iterations:  # such as a CUDA graph's, which share one call
        raise LostKernels(f"the profile has {len(kept)} kernels in {iterations} iterations")
    return kept, int(before.sum())


def calls_with_kernels(recording: Recording) -> NDArray[np.bool_]:
    """For each call that launches one kernel, whether the Recording has that kernel.

    A driver call inside a runtime call is not counted again.
    """
    spans = recording.spans
    launches = np.array([kind == "api" and bool(_LAUNCH_CALL.search(name)) for kind, name in spans.labels], bool)
    rows: list[int] = []
    busy_until: dict[int, int] = {}
    for row in np.flatnonzero(launches[spans.label_id]).tolist():
        thread = int(spans.thread_id[row])
        if spans.start_ns[row] >= busy_until.get(thread, NO_TIME):
            rows.append(row)
            busy_until[thread] = spans.end_ns[row]
    return np.isin(spans.start_ns[rows], [] if recording.call_ns is None else recording.call_ns)
