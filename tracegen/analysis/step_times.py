"""When each step starts on the GPU, how long it lasts, and how much of that time goes to waiting."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracegen.analysis.batches import step_batches
from tracegen.analysis.communication import exposed_communication
from tracegen.analysis.host import Host, joined_events
from tracegen.analysis.idle import Gaps
from tracegen.analysis.step_marks import marked_steps
from tracegen.traces.arrays import Floats, Ints, integral
from tracegen.traces.batches import Batch
from tracegen.traces.launches import Launches

_LAUNCH = re.compile(r"_*(cuda|cu|hip)\w*Launch")


class Spent(NamedTuple):
    """A stretch of time for each step, and the waiting in it, which is summed over the devices."""

    ns: Floats
    idle_ns: Floats
    unrecorded_ns: Floats
    exposed_ns: Floats


class StepTimes(NamedTuple):
    """An entry per step, in the order of their numbers."""

    step: Ints
    start_ns: Ints
    duration_ns: Ints
    """To the next step's start, or where no step follows it directly, to the end of its last launch."""
    first_to_last_ns: Ints
    """From its start to the end of its last launch, which may lie in the next step."""
    followed: NDArray[np.bool_]
    """Whether a step follows it directly."""
    has_gap: NDArray[np.bool_]
    """Whether its round holds the gap between two steps."""
    own: Spent
    """Over its duration."""
    rounds: Spent
    """Over one round of the loop. See `_rounds`."""
    lead_ns: int | None
    """If the file marks a single step: how long the GPU waits in it for the first launch."""
    batches: list[Batch]
    """Empty unless the steps are a server's."""

    def take(self, rows: NDArray[Any]) -> "StepTimes":
        """The steps that `rows` selects, each on its own, so that its round is its duration."""
        own, followed = Spent(*(column[rows] for column in self.own)), self.followed[rows]
        step, start, duration, first_to_last = (column[rows] for column in self[:4])
        batches = [self.batches[i] for i in np.arange(len(self.step))[rows]] if self.batches else []
        return StepTimes(step, start, duration, first_to_last, followed, followed, own, own, self.lead_ns, batches)


class _Work(NamedTuple):
    """Launches, and graphs that were timed as a whole."""

    start: Ints
    end: Ints
    device: Ints
    called: Ints
    stream: Ints
    step: Ints

    def take(self, rows: NDArray[Any]) -> "_Work":
        return _Work(*(column[rows] for column in self))


class _Bounds(NamedTuple):
    step: Ints
    start: Ints
    end: Ints
    last_end: Ints
    paced: Ints
    """Its start on the busiest stream if another stream starts steps early, or else `start`."""
    followed: NDArray[np.bool_]


def step_times(launches: Launches, gaps: Gaps) -> StepTimes:
    """Time the steps. Each process has steps of its own, and the one with the most launches speaks for the file."""
    r, schedule = launches.recording, launches.schedule
    start, end, device, thread, called = joined_events(r, r.graphs)
    work = _Work(
        start, end, device, called, np.append(r.stream, r.graphs.stream), np.append(schedule.step, schedule.graph_step)
    )
    process = np.unique([*(t.process for t in r.threads), ""], return_inverse=True)[1][thread]
    numbers = np.unique(work.step[work.step >= 0])
    times, spent = np.zeros((3, len(numbers)), np.int64), np.zeros((2, 4, len(numbers)))
    followed, has_gap, timed = np.zeros((3, len(numbers)), bool)
    exposed, seen = exposed_communication(launches) if len(numbers) else {}, set[int]()
    calls = r.spans.start_ns[Host(r).named(_LAUNCH) if gaps.unrecorded_ns.any() else slice(0)]
    for owner in _commonest_first(process[work.step >= 0]):
        part = work.take(process == owner)
        bounds = _bounds(part, gaps, calls)
        *rounds, gap = _rounds(bounds, schedule.steps_from in ("marks", "optimizer"))
        at = np.searchsorted(numbers, bounds.step)
        new, gpus = ~timed[at], set(np.unique(part.device).tolist()) - seen
        times[:, at[new]] = np.stack([bounds.start, bounds.end, bounds.last_end])[:, new]
        followed[at[new]], has_gap[at[new]], timed[at] = bounds.followed[new], gap[new], True
        seen |= gpus
        for sums, (since, until) in zip(spent, ((bounds.start, bounds.end), rounds), strict=True):
            sums[0, at[new]] = (until - since)[new]
            for gpu in gpus:
                sums[1, at] += _in_gaps(gaps, gaps.idle_ns, gpu, since, until)
                sums[2, at] += _in_gaps(gaps, gaps.unrecorded_ns, gpu, since, until)
                sums[3, at] += exposed[gpu].within(since, until) if gpu in exposed else 0
    start, end, last_end = times
    spent[0, 0] = duration = np.minimum(end, _next(start)) - start
    single = len(numbers) == 1 and schedule.steps_from == "marks" and gaps.known
    lead = _lead(Host(r), work, int(numbers[0]), int(start[0])) if single else None
    own, whole_rounds = (Spent(*sums) for sums in spent)
    batches = step_batches(launches, numbers)
    return StepTimes(numbers, start, duration, last_end - start, followed, has_gap, own, whole_rounds, lead, batches)


def _rounds(bounds: _Bounds, from_end: bool) -> tuple[Ints, Ints, NDArray[np.bool_]]:
    """The start and end of each step's round of the loop, and whether it holds the gap between two steps.

    A round goes from a step's paced start to the next one's. With `from_end`, a step that no other follows has the
    round from the end of the step before to its own.
    """
    paced, ended = np.roll(bounds.paced, -1), np.roll(bounds.last_end, 1)
    ahead = bounds.followed & (paced > bounds.paced)
    behind = ~bounds.followed & np.roll(bounds.followed, 1) & (ended < bounds.last_end) & from_end
    since = np.select([ahead, behind], [bounds.paced, ended], bounds.start)
    return since, np.select([ahead, behind], [paced, bounds.last_end], bounds.end), bounds.followed | behind


def _lead(host: Host, work: _Work, step: int, start: int) -> int | None:
    """The time before a step's `start` in which its mark is open and no earlier kernel runs."""
    marks = filter(None, (marked_steps(host, process, launches) for process, launches in host.processes()))
    if not (opened := [int(ns) for windows in marks for ns in windows.start_ns[windows.number == step]]):
        return None
    return max(start - int(work.end[work.start < start].max(initial=min(opened))), 0)


def _commonest_first(items: Ints) -> list[int]:
    values, counts = np.unique(items, return_counts=True)
    return [int(value) for value in values[np.argsort(-counts, kind="stable")]]


def _next(start: Ints) -> Ints:
    """For each start, the one that comes next in time."""
    order, following = np.argsort(start, kind="stable"), np.full(len(start), np.iinfo(np.int64).max)
    following[order[:-1]] = start[order[1:]]
    return following


def _bounds(work: _Work, gaps: Gaps, calls: Ints) -> _Bounds:
    """The steps of one process. None follows directly after skipped numbers, a pause, or longer work outside steps.

    Unrecorded time is no pause if the host went on to launch, as it did at the times of `calls`.
    """
    outside, work = work.take(work.step < 0), work.take(work.step >= 0)
    numbers, index = np.unique(work.step, return_inverse=True)
    last_end = np.full(len(numbers), work.start.min())
    np.maximum.at(last_end, index, work.end)
    start, paced, device = _starts(work, index, len(numbers))
    following = _next(start)
    end = np.minimum(last_end, following)
    followed = np.append((np.diff(numbers) == 1) & (following[:-1] == start[1:]), False)
    until = np.where(followed, following, end)
    order = np.argsort(outside.start, kind="stable")
    before = np.r_[0, np.cumsum((outside.end - outside.start)[order], dtype=float)]
    other_work = np.diff(before[np.searchsorted(outside.start[order], [end, until])], axis=0)[0]
    followed &= other_work <= last_end - start
    first_call, last_call = np.full(len(numbers), work.called.max()), np.full(len(numbers), work.called.min())
    np.minimum.at(first_call, index, work.called)
    np.maximum.at(last_call, index, work.called)
    lost = calls.searchsorted(np.roll(first_call, -1)) > calls.searchsorted(last_call, "right")
    followed &= lost | (_in_gaps(gaps, gaps.unrecorded_ns, device, end, until) < 1)
    return _Bounds(numbers, start, np.where(followed, following, end), last_end, paced, followed)


def _starts(work: _Work, index: Ints, count: int) -> tuple[Ints, Ints, int]:
    """Each step's start, its paced start, and the device with the busiest stream. A step starts with its first launch.

    A side stream may run ahead, as where it prepares the batches, and by more in one step than in another. Then the
    busiest stream sets the pace. If the side stream is over a step ahead, the busiest one gives the starts too.
    """
    device = _commonest_first(work.device)[0]
    main = (work.device == device) & (work.stream == _commonest_first(work.stream[work.device == device])[0])
    first, on_main = np.full((2, count), work.start.max())
    np.minimum.at(first, index, work.start)
    np.minimum.at(on_main, index[main], work.start[main])
    on_main = np.where(np.bincount(index[main], minlength=count) > 0, on_main, first)
    main_end = first.copy()
    np.maximum.at(main_end, index[main], work.end[main])
    start, paced = (on_main if (first[1:] < passed[:-1]).any() else first for passed in (on_main, main_end))
    return start, paced, device


def _in_gaps(gaps: Gaps, part: Ints, device: int, start: Ints, end: Ints) -> Floats:
    """How much of that `part` of a device's gaps lies between each start and end."""
    if not (rows := (gaps.device == device) & (part > 0)).any():
        return np.zeros(len(start))
    length = gaps.duration_ns[rows]
    until = integral(gaps.start_ns[rows], length, part[rows] / length, np.append(start, end))
    return until[len(start) :] - until[: len(start)]
