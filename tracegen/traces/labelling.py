"""The classes of a Recording's launches, bins and whole."""

import numpy as np
from numpy.typing import NDArray

from tracegen.labels.operators import label_calls
from tracegen.labels.taxonomy import L1, L2, PARENT, UNLABELLED, Label, label_named
from tracegen.traces.binning import Bins
from tracegen.traces.recording import Floats, Ints, Recording

# A code is a label as one number: an L2 index, then the L1-only labels, then "unlabelled".
N_CODES = len(L2) + len(L1) + 1
CODE_L1 = np.array([*PARENT, *range(len(L1)), -1])
CODE_L2 = np.array([*range(len(L2)), *[-1] * (len(L1) + 1)])
_IN_L1 = (CODE_L1[:, None] == np.array([*range(len(L1)), -1])).astype(float)


def to_codes(l1: NDArray[np.integer], l2: NDArray[np.integer]) -> Ints:
    return np.where(l2 >= 0, l2, np.where(l1 >= 0, len(L2) + l1, N_CODES - 1)).astype(np.int64)


def launch_codes(recording: Recording, *, declared_wins: bool) -> Ints:
    """Each launch's code. The declared class wins in time bins, and only fills gaps in launch steps."""
    declared = label_named(recording.declared) if recording.declared else UNLABELLED
    if recording.declared and declared_wins:
        labels = [declared] * len(recording.contexts)
    else:
        labels = [label_calls(c.operators)[0] if c.operators else declared for c in recording.contexts]
    l1, l2 = np.array(labels, np.int64).reshape(-1, 2).T
    return to_codes(l1, l2)[recording.context_id]


def leading_codes(time: Floats) -> Ints:
    """For rows of time per code: the leading code within the L1 class that has the most time."""
    per_l1 = time @ _IN_L1
    code = (time * _IN_L1.T[per_l1.argmax(-1)]).argmax(-1)
    return np.where(per_l1.sum(-1) > 0, code, N_CODES - 1)


def bin_time(recording: Recording, bins: Bins) -> Floats:
    """[bins, codes] in nanoseconds."""
    return bins.time_per(launch_codes(recording, declared_wins=True), N_CODES)


def dominant(codes: Ints, weight: NDArray[np.floating] | Ints) -> Label:
    """The class with the most time among the labelled steps."""
    time = np.bincount(codes, weight + 1e-9, N_CODES).astype(float)
    time[-1] = 0
    code = leading_codes(time)
    return Label(int(CODE_L1[code]), int(CODE_L2[code]))
