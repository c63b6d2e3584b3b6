"""Gives each process its own timeline where several use one device number, in the same way for every reader.

Under CUDA_VISIBLE_DEVICES, or on several hosts, every rank has a device 0. Everything downstream takes
`Recording.device` for a timeline, so the further processes get numbers that the file does not use.
"""

from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracegen.traces.arrays import Ints
from tracegen.traces.caveats import RENUMBERED
from tracegen.traces.recording import Recording


class Timelines(NamedTuple):
    """The timeline of each kernel and copy, and the file's own device number for each timeline that was added."""

    device: Ints
    renumbered: dict[int, int]

    def noted_in(self, recording: Recording) -> Recording:
        """Return the Recording with a flag and the list of added timelines, if there are any."""
        pairs = [list(pair) for pair in self.renumbered.items()]
        return recording.flagged("devices_renumbered", **{RENUMBERED: pairs}) if pairs else recording


def separate(device: Ints, owner: Ints, is_kernel: NDArray[np.bool_], reserved: Iterable[int] = ()) -> Timelines:
    """Renumber the devices on which several owners run kernels. The lowest owner keeps the number.

    Events stay where they are if their owner is negative, which means unknown, or runs no kernel on that device.
    No new number is one of `reserved`.
    """
    result, used = Timelines(device.copy(), {}), {*np.unique(device).tolist(), *reserved}
    for number in np.unique(device).tolist():
        there = device == number
        for further in np.unique(owner[there & is_kernel & (owner >= 0)])[1:]:
            new = next(n % 2**63 for n in count(number) if n % 2**63 not in used)
            used.add(new)
            result.device[there & (owner == further)], result.renumbered[new] = new, number
    return result
