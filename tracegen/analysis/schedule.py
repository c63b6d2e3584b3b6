"""Places each launch in the program's loop: in a step, a phase and the ranges around it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tracegen.analysis.host import Host
from tracegen.analysis.phases import find_phases
from tracegen.analysis.ranges import find_marks, with_leaders_ranges
from tracegen.analysis.steps import find_steps
from tracegen.system.errors import InputError
from tracegen.traces.launches import Launches, Schedule
from tracegen.traces.recording import Recording, Transfers


def scheduled(launches: Launches) -> Launches:
    """Return the launches with their `schedule`, and with the ranges of their process's training thread.

    Call it after labelling, since a range on another thread says nothing about a launch's class.
    """
    host = Host(launches.recording)
    launches = with_leaders_ranges(launches, host)
    step, copy_step, method = find_steps(host)
    phase = find_phases(launches.recording, host)
    return replace(launches, found=Schedule(step, phase, copy_step, method, find_marks(host)))


def only_step(launches: Launches, step: int, path: Path) -> Launches:
    """Return the launches and copies of one step. `path` is for the `InputError` if there is no such step."""
    r, schedule = launches.recording, launches.schedule
    rows, copies = np.flatnonzero(schedule.step == step), schedule.copy_step == step
    if step < 0 or not len(rows):
        known = np.unique(schedule.step[schedule.step >= 0]).tolist()
        if not known:
            raise InputError(f"{path}: no steps were found; leave out step=, or call the profiler's step() in the loop")
        listed = ", ".join(map(str, known)) if len(known) <= 10 else f"its {len(known):,}, {known[0]} to {known[-1]}"
        raise InputError(f"{path}: has no launch in step {step}; choose one of {listed}")
    recording = replace(r.take(rows), transfers=r.transfers.take(copies))
    own = (schedule.step[rows], schedule.phase[rows], schedule.copy_step[copies], schedule.steps_from)
    columns = ("l1", "l2", "confidence", "l2_confidence", "sure_of", "source")
    return Launches(
        recording,
        [launches.operators[i] for i in np.unique(r.context_id[rows])],
        **{column: getattr(launches, column)[rows] for column in columns},
        found=Schedule(*own, find_marks(Host(recording)), _meanwhile(r, np.append(schedule.step == step, copies))),
    )


def _meanwhile(r: Recording, chosen: NDArray[np.bool_]) -> Transfers:
    """The launches and copies that are not `chosen`, cut to the time from the first chosen one to the last."""
    host = Host(r)
    start, end, device, stream = (
        np.append(getattr(r, key), getattr(r.transfers, key)) for key in ("start_ns", "end_ns", "device", "stream")
    )
    for own in np.unique(device):
        there = device == own
        first, last = start[there & chosen].min(initial=end.max()), end[there & chosen].max(initial=start.min())
        start[there], end[there] = start[there].clip(first), end[there].clip(max=last)
    rows = np.flatnonzero(~chosen & (start < end))
    thread, called = np.append(host.thread, host.copy_thread), np.append(host.call_ns, host.copy_call_ns)
    unknown, kind = np.full(len(rows), -1), np.full(len(rows), "work outside this step")
    return Transfers(start[rows], end[rows], device[rows], stream[rows], unknown, kind, thread[rows], called[rows])
