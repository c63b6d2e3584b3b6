"""Finds the process of each kernel and copy in a file that several PyTorch profiles were merged into.

A GPU event does not name its process. Its `pid` is its device, or whatever the merging tool made of that, and each
process counts its correlation ids on its own.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracegen.readers.builder import GpuEvents
from tracegen.traces.arrays import Ints

_UNKNOWN = -1
_NEARLY_ALL = 0.9
"""Not all, since a kernel whose call is absent may have the id of another process's call."""


class Owners(NamedTuple):
    """The processes that made CUDA calls, and the index among them of each GPU event's, or -1 where it is unknown."""

    processes: list[str]
    process_id: Ints
    unclear: NDArray[np.bool_]
    """The events that several processes may have launched."""


def find_owners(
    events: GpuEvents,
    position: Ints,
    pids: Sequence[str],
    calls: Mapping[str, Ints],
    stretches: Mapping[str, Sequence[int]],
) -> Owners:
    """Find each event's process by its `pid`, by its correlation id, and by its place in the file.

    `events.process` has indices into `pids`. A `position` counts the kernels and copies further up, even untimed ones.
    For each process, `calls` has its correlation ids, and `stretches` the positions of its first and last CPU event.
    """
    processes = sorted(calls, key=lambda process: (len(process), process))
    if len(processes) < 2:
        return Owners(processes, np.full(len(position), len(processes) - 1), np.zeros(len(position), bool))
    called = np.array([np.isin(events.correlation, calls[process]) for process in processes])
    claims = called.sum(0)
    by_id = np.where(claims == 1, called.argmax(0), _UNKNOWN)
    by_place = _by_place(position, np.array([stretches[process] for process in processes]), called)
    index = _by_pid(pids, processes)[events.process]
    for further in (by_place, by_id) if (claims > 1).any() else (by_id, by_place):
        index = np.where(index == _UNKNOWN, further, index)
    unclear = claims > 1
    for pid in range(len(pids)):
        of_pid = events.process == pid
        votes = np.bincount(index[of_pid & (index != _UNKNOWN)], minlength=len(processes))
        if len(pids) >= len(processes) and votes.max() > _NEARLY_ALL * votes.sum():
            index[of_pid] = votes.argmax()
        unclear |= of_pid & (np.count_nonzero(votes) > 1)
    return Owners(processes, index, unclear & (index == _UNKNOWN))


def timeline_owners(pid: Ints, pids: Sequence[str], owners: Owners) -> Ints:
    """Events with different `pid`s, or of different processes, are apart. One of no known process joins the first."""
    process = owners.process_id.copy()
    for i in range(len(pids)):
        known = process[(pid == i) & (process >= 0)]
        process[(pid == i) & (process < 0)] = known.min(initial=len(owners.processes))
    rank = np.argsort(np.lexsort((pids, [len(text) for text in pids])))
    return process * len(rank) + rank[pid]


def ids_repeat(events: GpuEvents, calls: Mapping[str, Ints]) -> bool:
    """Whether one `pid` on the host stands for several processes, as it may for ranks in containers."""
    launched = _repeated(events.correlation)
    return any(np.isin(_repeated(ids), launched).any() for ids in calls.values())


def _repeated(ids: Ints) -> Ints:
    values, counts = np.unique(ids, return_counts=True)
    return values[(counts > 1) & (values > 0)]


def _by_pid(pids: Sequence[str], processes: list[str]) -> Ints:
    """The process of each `pid`, if the tool gave a rank's events one `pid`, or one prefix as in `[TP01] 0`."""
    for gpus, hosts in ((pids, processes), ([_prefix(pid) for pid in pids], [_prefix(pid) for pid in processes])):
        if len(set(gpus)) > 1 and all(hosts.count(gpu) == 1 for gpu in gpus):
            return np.array([hosts.index(gpu) for gpu in gpus])
    return np.full(len(pids), _UNKNOWN)


def _prefix(pid: str) -> str:
    return pid.rstrip("0123456789")


def _by_place(position: Ints, stretches: Ints, called: NDArray[np.bool_]) -> Ints:
    """The process of each event, if the profiles follow each other in the file and the ids bear that out."""
    order = np.lexsort(stretches.T[::-1])
    first, last = stretches[order].T
    before, after = np.searchsorted(first, position, "right") - 1, np.searchsorted(last, position, "right")
    # An event between two stretches goes with the one before, unless the start of the file shows that events may lead.
    leading, trailing = before.min() < 0, after.max() == len(order)
    place = (np.where(before == after, before, _UNKNOWN) if trailing else after) if leading else before
    index, known = np.where(place == _UNKNOWN, _UNKNOWN, order[place]), place != _UNKNOWN
    agreeing = called[index, np.arange(len(index))][known & called.any(0)]
    apart = (last[:-1] <= first[1:]).all() and len(np.unique(index[known])) == len(order)
    return index if apart and agreeing.sum() > _NEARLY_ALL * len(agreeing) else np.full(len(index), _UNKNOWN)
