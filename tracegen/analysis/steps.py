"""Finds the steps of a training or inference loop."""

from typing import NamedTuple

import numpy as np

from tracegen.analysis.host import Host, joined_events
from tracegen.analysis.optimizer_steps import optimised_steps
from tracegen.analysis.step_marks import marked_steps
from tracegen.traces.arrays import Ints, rows_by
from tracegen.traces.recording import Transfers


class Steps(NamedTuple):
    """The step of each launch, copy and graph that was timed as a whole, or -1, and what showed the steps."""

    launches: Ints
    copies: Ints
    graphs: Ints
    found_from: str | None


def find_steps(host: Host) -> Steps:
    """Return the steps of a profile. The first way that finds any is used for all its processes."""
    r = host.recording
    *_, thread, called = joined_events(r, r.graphs, r.transfers)
    events, worked = rows_by(host.process_of[thread]), len(r) + len(r.graphs)
    for method, windows_of in (("marks", marked_steps), ("optimizer", optimised_steps)):
        step = np.full(len(called), -1)
        for process, launches in host.processes():
            if windows := windows_of(host, process, launches):
                step[events[process]] = windows.at(called[events[process]])
        if (step[:worked] >= 0).any():
            launch_step, graph_step, copy_step = np.split(step, [len(r), worked])
            if r.transfers.call_ns is None:
                copy_step = _by_neighbours(host, step[:worked], r.transfers)
            return Steps(launch_step, copy_step, graph_step, method)
    from tracegen.analysis.rounds import RoundFinder  # only now, since most profiles mark their steps
    from tracegen.analysis.work import work_of

    step, methods, finder = np.full(worked, -1), set(), RoundFinder(host)
    for work in work_of(host):
        if found := finder.find(work):
            step[work.events] = found[0].numbers(len(work))[work.item_of]
            methods.add(found[1])
    return Steps(step[: len(r)], _by_neighbours(host, step, r.transfers), step[len(r) :], max(methods, default=None))


def _by_neighbours(host: Host, step: Ints, moves: Transfers) -> Ints:
    """A copy between two launches with steps has the earlier one's step, or the later one's if it feeds the GPU.

    `step` is that of the launches and then the graphs.
    """
    r, found = host.recording, np.full(len(moves), -1)
    if not (step >= 0).any():
        return found
    feeds = np.strings.endswith(moves.kind, "HtoD") | (moves.kind == "Memset")
    start, on_device = np.append(r.start_ns, r.graphs.start_ns), rows_by(np.append(r.device, r.graphs.device))
    for device, copies in rows_by(moves.device).items():
        if device in on_device:
            rows = on_device[device][np.argsort(start[on_device[device]], kind="stable")]
            at, steps = np.searchsorted(start[rows], moves.start_ns[copies]), np.r_[-1, step[rows], -1]
            found[copies] = np.where(np.minimum(steps[at], steps[at + 1]) < 0, -1, steps[at + feeds[copies]])
    return found
