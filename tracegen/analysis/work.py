"""What each process queued, as a sequence in which a launch and a graph's replay are one item each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from tracegen.analysis.host import BACKWARD, Host, calls_of
from tracegen.analysis.repeats import kinds_of
from tracegen.analysis.step_marks import windows_of
from tracegen.traces.arrays import NO_TIME, Ints, no_ints, rows_by
from tracegen.traces.recording import Recording
from tracegen.traces.replays import GRAPH_REPLAY

_LOSS = re.compile(r"(?<!aux_)(?<!z_)loss(?!y)|cross_?entropy", re.IGNORECASE)
"""Each layer of a mixture of experts may have auxiliary losses."""
_EMBEDDING = re.compile("^aten::embedding$")
_LEAST_LAYERS = 4


@dataclass(frozen=True, eq=False)
class Work:
    """The items of one process, in the order of queueing."""

    process: int
    item: Ints
    """Small numbers, which are equal for launches of one kernel on one device, and for replays of the same kernels."""
    call_ns: Ints
    """Rising. An item without a call has the time of the one before it."""
    time_ns: NDArray[np.float64]
    is_graph: NDArray[np.bool_]
    is_model: NDArray[np.bool_]
    """Whether it is a graph that holds the layers of a model."""
    has_loss: NDArray[np.bool_]
    """Whether it is or holds a loss, which no layer has."""
    is_backward: NDArray[np.bool_]
    has_embedding: NDArray[np.bool_]
    name_id: Ints
    """The name of its first launch, or -1 for a graph that was timed as a whole."""
    events: Ints
    """The launches and timed graphs, in the order of the items. Graphs are numbered after all launches."""
    item_of: Ints
    """For each of `events`, the index of its item."""

    def __len__(self) -> int:
        return len(self.item)

    def places(self, times: Ints) -> Ints:
        """For each of these times on the host, the index of the first item that was queued then or later."""
        return np.searchsorted(self.call_ns, times)


def work_of(host: Host) -> Iterator[Work]:
    """Yield the work of each process that has enough of it for two steps."""
    r, events = host.recording, _Events(host)
    for process, rows in host.processes():
        if r.correlation is not None and r.correlation[rows].min() > 0:
            rows = rows[np.argsort(r.correlation[rows], kind="stable")]
        if len(rows) > 1 or process in events.timed:
            yield events.work(process, rows)


class _Events:
    """The launches, and after them the graphs that were timed as a whole."""

    def __init__(self, host: Host) -> None:
        self._host, r, graphs = host, host.recording, host.recording.graphs
        thread, called = calls_of(graphs)
        self.timed = rows_by(np.where(called > NO_TIME, host.process_of[thread], -1))
        self._loss, self._embedding = (np.pad(_named(r, name), (0, len(graphs))) for name in (_LOSS, _EMBEDDING))
        self._called, self._name = np.append(host.call_ns, called), np.append(r.name_id, np.full(len(graphs), -1))
        self._replay = np.append(host.replay, host.among(host.named(GRAPH_REPLAY), thread, called))
        self._time = np.append(r.duration_ns, graphs.end_ns - graphs.start_ns).astype(float)
        self._kernel = np.append(r.device, graphs.device).astype(np.int64) * (len(r.names) + 1) + self._name + 1

    def work(self, process: int, launches: Ints) -> Work:
        """The work of a process whose launches were queued in this order."""
        timed = len(self._host.recording) + self.timed.get(process, no_ints())
        events = np.append(launches, timed)
        # A replay whose graph the profiler lost still counts, and the first graph stands in for it.
        lost = np.setdiff1d(self._host.named(GRAPH_REPLAY, process), self._replay[events]) if len(timed) else no_ints()
        called = np.r_[
            np.maximum.accumulate(self._called[launches]), self._called[timed], self._host.spans.start_ns[lost]
        ]
        order = np.argsort(called, kind="stable")
        real, replay = order < len(events), np.append(self._replay[events], lost)[order]
        events = np.append(events, timed[:1].repeat(len(lost)))[order]
        name, begins = self._name[events], (replay < 0) | (np.diff(replay, prepend=-1) != 0)
        firsts = np.flatnonzero(begins)
        bounds, is_graph = np.append(firsts, len(events)), ((replay >= 0) | (name < 0))[firsts]
        item, graphs = kinds_of(self._kernel[events], bounds), np.flatnonzero(is_graph)
        is_model = np.zeros(len(item), bool)
        for alike in rows_by(item[graphs]).values():
            is_model[graphs[alike]] = _has_layers(name[slice(*bounds[graphs[alike[0]] :][:2])])
        nodes = windows_of(self._host, self._host.outermost(self._host.named(BACKWARD, process)))
        return Work(
            process=process,
            item=item,
            call_ns=called[order[firsts]],
            time_ns=np.add.reduceat(self._time[events], firsts),
            is_graph=is_graph,
            is_model=is_model,
            has_loss=np.logical_or.reduceat(self._loss[events], firsts),
            is_backward=nodes.at(self._called[events[firsts]]) >= 0,
            has_embedding=np.logical_or.reduceat(self._embedding[events], firsts),
            name_id=name[firsts],
            events=events[real],
            item_of=(np.cumsum(begins) - 1)[real],
        )


def _named(r: Recording, pattern: re.Pattern[str]) -> NDArray[np.bool_]:
    """Whether the pattern occurs in each launch's name or in an operator around it."""
    fits = cache(lambda name: bool(pattern.search(name[:400])))
    by_operator = np.array([any(fits(call.name) for call in c.operators) for c in r.contexts], bool)
    return np.asarray(np.array([*map(fits, r.names)], bool)[r.name_id] | by_operator[r.context_id])


def _has_layers(names: Ints) -> bool:
    """Whether these kernels are mostly those of layers: runs of three, not all alike, that recur in each."""
    if len(names) < 3 * _LEAST_LAYERS:
        return False
    runs = np.lib.stride_tricks.sliding_window_view(names, 3)
    counts = np.unique(runs[np.ptp(runs, axis=1) > 0], axis=0, return_counts=True)[1]
    return bool(2 * counts[counts >= _LEAST_LAYERS].sum() >= len(runs))
