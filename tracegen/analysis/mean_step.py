"""The mean step and the typical step time, by which profiles are compared. docs/predict.md has the rules."""

from collections import defaultdict
from copy import copy
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from tracegen.analysis.communication import communicating_copies
from tracegen.analysis.idle import Gaps
from tracegen.analysis.spread import Spread, spread
from tracegen.analysis.step_times import StepTimes
from tracegen.traces.arrays import Floats, Ints
from tracegen.traces.batches import Batch
from tracegen.traces.launches import NOT_KERNELS, PHASES, ROWS, Launches

_TALK = ROWS.index("communication")
_NEARLY = 0.9
_START_UP = 0.25
"""The share of a step by which the first one must wait longer than every other, to be taken for a start-up wait."""
_SLOW = 1.2
WITH_UPDATE, WITHOUT_UPDATE = "with an update", "without an update"

Mask = NDArray[np.bool_]


class Timing(TypedDict):
    """How long some like steps take. None is unknown."""

    steps: int
    duration_ns: int | None
    """The median step. With accumulation, it is the mean over a cycle of the median at each place in it."""
    spread: Spread | None
    """The range that this median stands for. None if no two steps are alike."""
    has_gap: bool
    """False if no step borders on another, so that no figure holds the gap between two steps."""


class BatchSteps(Timing):
    """A server's steps with one `Batch`, which explains the fields."""

    requests: int | None
    tokens: int | None
    prefills: int | None
    context_under: int | None


class KindSteps(Timing):
    """Summed time per class, as a mean over so many `steps` of one `kind`, and the typical one of them."""

    kind: str | None
    summed_ns: dict[str, int | None]
    exposed_communication_ns: int | None


class Kind(KindSteps):
    """A server's steps of one kind. `requests` and `tokens` are the least and the most in a step."""

    requests: list[int] | None
    tokens: list[int] | None
    batches: list[BatchSteps]
    """The commonest first."""


class MeanStep(KindSteps):
    """All steps, or a server's steps of its commonest `kind`. Each kernel's and copy's `per_step` is of the same."""

    summed_spread: Spread | None
    """As `spread`, for the summed time of a step's kernels outside communication."""
    lead_ns: int | None
    """If the file marks a single step: how long the GPU waits in it for the first launch."""
    first_to_last_ns: int | None
    """As `duration_ns`, but to the end of each step's last launch."""
    cycle: int
    """The number of steps in a cycle of accumulation, or 1."""
    even: bool
    """Whether the steps compute so much alike that their mean does not depend on which were recorded."""
    slow_step: int | None
    """The step whose round of the loop is longest, if that stands out."""
    kinds: list[Kind]
    """A server's steps by kind, starting with the one above. Empty for other programs."""
    updates: dict[str, Timing]
    """A training's steps with an update, and those without."""


class Amount(TypedDict):
    """A number of launches or copies and their summed durations, or the mean of both per step."""

    count: float
    summed_ns: int


class Averaged:
    """The weight of each launch, copy and graph in a mean per step. A profile without steps counts as one.

    Of a server's steps, only those of one `kind` have any weight.
    """

    def __init__(self, launches: Launches, times: StepTimes) -> None:
        r, schedule, self.times, self._launches = launches.recording, launches.schedule, times, launches
        talks, graph_ns = launches.shown == _TALK, r.graphs.end_ns - r.graphs.start_ns
        size = self._sum(schedule.step, 1) + self._sum(schedule.graph_step, 1)
        self.work = self._sum(schedule.step, r.duration_ns * ~talks) + self._sum(schedule.graph_step, graph_ns)
        """Each step's summed time outside communication."""
        updates = self._sum(schedule.step, schedule.phase == PHASES.index("optimizer"))
        self.updates: Mask = updates > 0
        self._talks = self._sum(schedule.step, talks) > 0
        in_steps = self._sum(schedule.step, r.duration_ns).sum() + self._sum(schedule.graph_step, graph_ns).sum()
        all_ns = np.append(r.duration_ns, graph_ns).sum(dtype=float)
        self._too_few = schedule.steps_from == "graphs" and 2 * in_steps < all_ns
        whole = _whole_steps(times, size, self.work, updates, schedule.steps_from, np.ones(len(size), bool))
        self.kinds: dict[str | None, Mask] = {}
        """A server's whole steps of each kind, the commonest first."""
        if times.batches:
            for kind in dict.fromkeys(batch.kind for batch in times.batches):
                among = np.array([batch.kind == kind for batch in times.batches])
                if among.sum() > 1:
                    whole[among] = _whole_steps(times, size, self.work, updates, schedule.steps_from, among)[among]
                if (whole & among).any():
                    self.kinds[kind] = whole & among
            self.kinds = dict(sorted(self.kinds.items(), key=lambda pair: self._commonness(pair[1]), reverse=True))
            ids = {batch: i for i, batch in enumerate(dict.fromkeys(times.batches))}
            self.place, self.like = np.zeros(len(size), np.int64), np.array([ids[batch] for batch in times.batches])
            """Steps with the same number in `like` do the same work."""
        else:
            whole, self.place = _places_in_cycle(times.step, whole, size, updates)
            self.like = self.place
        self.any_whole = whole
        """The whole steps of all kinds."""
        self._choose(next(iter(self.kinds), None))

    def of_kind(self, kind: str | None) -> "Averaged":
        """The same for another of the `kinds`."""
        other = copy(self)
        other._choose(kind)
        return other

    def _choose(self, kind: str | None) -> None:
        schedule, talks = self._launches.schedule, self._launches.shown == _TALK
        self.kind, self.whole = kind, self.kinds.get(kind, self.any_whole)
        self.settled = self._without_start_up(self._talks)
        """The whole steps whose waiting counts."""
        timed = self._preferring(self.settled, self.times.followed)
        self.timed = self._preferring(timed, np.append(self.any_whole[1:], False)[: len(timed)])
        """Those of them whose duration counts."""
        self.steps = 0 if self._too_few else int(self.whole.sum())
        self.launches = np.where(talks, self._of(schedule.step, self.settled), self._of(schedule.step, self.whole))
        self.copies, self.graphs = self._of(schedule.copy_step, self.whole), self._of(schedule.graph_step, self.whole)

    def _commonness(self, steps: Mask) -> tuple[int, int, float]:
        """Steps without requests, as of an idle rank, count only where there are no others."""
        serving = sum(bool(self.times.batches[i].requests) for i in np.flatnonzero(steps))
        return serving, int(steps.sum()), float(self.work[steps].sum())

    def weights(self, steps: Mask) -> Floats:
        """Weights for these steps that add up to 1. Each place in a cycle weighs the same, however often it occurs."""
        counts = np.bincount(self.place, steps)
        return steps / np.maximum(counts[self.place] * np.count_nonzero(counts), 1)

    def median(self, values: NDArray[Any], steps: Mask) -> float:
        """The median of these steps' values. With a cycle, it is the mean of the median at each place."""
        order = np.lexsort((values[steps], self.place[steps]))
        _, first, counts = np.unique(self.place[steps][order], return_index=True, return_counts=True)
        return float(values[steps][order][[first + (counts - 1) // 2, first + counts // 2]].mean())

    def timing(self, rows: Ints, known: bool) -> Timing:
        """The timing of some whole steps that are all alike. `known` is whether the file has start times."""
        timed = rows[self.timed[rows]] if self.timed[rows].any() else rows
        return {
            "steps": len(rows),
            "duration_ns": round(np.median(self.times.rounds.ns[timed])) if known else None,
            "spread": self.spread(rows, np.zeros_like(rows)) if known else None,
            "has_gap": bool(self.times.has_gap[timed].any()),
        }

    def spread(self, rows: Ints, like: Ints) -> Spread | None:
        """That of these steps' rounds. A last step is in no median, but shows how the steps vary."""
        shows = self.timed[rows] | (self.settled[rows] & self.times.has_gap[rows])
        return spread(self.times.rounds.ns[rows[shows]], like[shows], self.timed[rows[shows]])

    def _sum(self, step: Ints, values: Any) -> Floats:
        at = np.searchsorted(self.times.step, step, "right")
        return np.bincount(at, np.broadcast_to(values, len(at)), len(self.times.step) + 1)[1:].astype(float)

    def _of(self, step: Ints, steps: Mask) -> Floats:
        if not self.steps:
            return np.ones(len(step))
        at = np.searchsorted(self.times.step, step)
        return np.where(np.append(self.times.step, -1)[at] == step, np.append(self.weights(steps), 0)[at], 0)

    def _preferring(self, steps: Mask, better: Mask) -> Mask:
        """Of these steps the better ones, and the others only at a place in the cycle that has none of those."""
        return steps & (better | (np.bincount(self.place, steps & better)[self.place] == 0))

    def _without_start_up(self, talks: Mask) -> Mask:
        """A rank stalls in its first step to start its profiler, and waits for the others in its first collective.

        In a cycle, that collective also takes up the lead of all the steps before it, so a later one is preferred.
        """
        times, settled = self.times, self.whole.copy()
        if self.place.any() and talks.any() and not talks[self.whole].all():
            settled = self._preferring(settled, np.arange(len(talks)) != talks.argmax())
        for first in {0, int(talks.argmax())} if len(talks) else ():
            for ns, known in ((times.first_to_last_ns, self.whole), (times.duration_ns, self.whole & times.followed)):
                waits, later = ns - self.work, known & (self.place == self.place[first])
                later[: first + 1] = False
                if later.any() and waits[first] > waits[later].max() + _START_UP * np.median(ns[later]):
                    settled[first] = False
        return settled


def _whole_steps(
    times: StepTimes, size: Floats, work: Floats, updates: Floats, steps_from: str | None, among: Mask
) -> Mask:
    """Those `among` the steps that are not cut short, lack no kernels and hold no set-up, as long as one remains."""
    whole, index = among, np.arange(len(size))
    if len(size) < 2:
        return whole
    inner = among & times.followed & np.append(False, times.followed[:-1])
    if np.count_nonzero(updates) == 1:  # the other steps may be those of one cycle of accumulation
        size = size - updates
    share = _NEARLY if inner.sum() > 1 else 0.5
    least_size, least_work = (ns[inner].min() if inner.sum() > 1 else np.sort(ns[among])[1] for ns in (size, work))
    recorded = times.own.unrecorded_ns <= (1 - _NEARLY) * times.duration_ns
    for good in (
        inner | (size >= share * least_size) | (work >= least_work),
        recorded | (2 * recorded[:-1].sum() < len(size) - 1),  # the last may lack what the others lack, unseen
        (index > 0) | (steps_from not in ("optimizer", "graphs", "repetition")),
        (index < index[-1]) | (steps_from not in ("graphs", "repetition")),
    ):
        whole = whole & good if (whole & good).any() else whole
    return whole


def _places_in_cycle(step: Ints, whole: Mask, size: Floats, updates: Floats) -> tuple[Mask, Ints]:
    """The whole steps, and each step's place in a cycle of accumulation, which is 0 for all if there is none.

    The step with the update is told by its phase, or else by its number of launches.
    """
    no_cycle = whole, np.zeros(len(step), np.int64)
    if whole.sum() < 2:
        return no_cycle
    by_phase = updates[whole].any()
    update = whole & (updates > 0 if by_phase else 2 * size > size[whole].min() + size[whole].max())
    if by_phase and update.sum() == 1:
        return whole, np.arange(len(step))
    length = int(np.gcd.reduce(np.diff(step[update])))
    if not 1 < length <= (len(step) if by_phase else (len(step) + 1) // 2):
        return no_cycle
    place = (step - step[update][0]) % length
    missed = whole & (place == 0) & ~update  # only the last step may have been stopped before its update
    return no_cycle if missed[:-1].any() else (whole & ~missed, place)


def amount_per_step(count: Any, time: Any) -> Amount:
    """The entry `per_step` of a kernel or a kind of copy, from the sums of its weights and weighted durations."""
    return {"count": round(float(count), 4), "summed_ns": round(float(time))}


def mean_step(launches: Launches, averaged: Averaged, gaps: Gaps, exposed_ns: int) -> MeanStep:
    """The entry `per_step` of `summary.json`. `exposed_ns` is all of the file's exposed communication."""
    times, known = averaged.times, gaps.known and averaged.timed.any()
    work = averaged.work @ averaged.weights(averaged.whole)
    usual = averaged.median(averaged.work, averaged.whole) if averaged.steps else work
    return {
        **_kind_steps(launches, averaged, gaps, exposed_ns),
        "summed_spread": spread(averaged.work[averaged.whole], averaged.like[averaged.whole]),
        "lead_ns": times.lead_ns,
        "first_to_last_ns": round(averaged.median(times.first_to_last_ns, averaged.settled)) if known else None,
        "cycle": max(len(np.unique(averaged.place[averaged.whole])), 1),
        "even": bool(_NEARLY * usual <= work <= usual / _NEARLY),
        "slow_step": _slow_step(averaged) if known else None,
        "kinds": [_kind(launches, averaged.of_kind(kind), gaps, exposed_ns) for kind in averaged.kinds],
        "updates": _updates(launches, averaged) if known else {},
    }


def _kind_steps(launches: Launches, averaged: Averaged, gaps: Gaps, exposed_ns: int) -> KindSteps:
    r, times, timed = launches.recording, averaged.times, averaged.timed
    summed = dict(zip(ROWS, np.bincount(launches.shown, r.duration_ns * averaged.launches, len(ROWS)), strict=True))
    moved, talks = (r.transfers.end_ns - r.transfers.start_ns) * averaged.copies, communicating_copies(launches)
    summed["copies"] = moved[~talks].sum()
    summed["communication"] += moved[talks].sum()
    summed["unsure"] += (r.graphs.end_ns - r.graphs.start_ns) @ averaged.graphs
    waits = [gaps.idle_ns.sum(dtype=float), gaps.unrecorded_ns.sum(dtype=float), exposed_ns]
    if averaged.steps:
        waits = [ns @ averaged.weights(timed) for ns in times.rounds[1:]]
    summed["idle"], summed["unrecorded"], exposed = waits
    known = gaps.known and timed.any()
    return {
        "kind": averaged.kind,
        "steps": averaged.steps,
        "summed_ns": {row: round(ns) if gaps.known or row not in NOT_KERNELS else None for row, ns in summed.items()},
        "exposed_communication_ns": round(exposed) if gaps.known else None,
        "duration_ns": round(averaged.median(times.rounds.ns, timed)) if known else None,
        "spread": averaged.spread(np.flatnonzero(averaged.whole), averaged.place[averaged.whole]) if known else None,
        "has_gap": bool(times.has_gap[timed].any()),
    }


def _kind(launches: Launches, averaged: Averaged, gaps: Gaps, exposed_ns: int) -> Kind:
    rows = defaultdict[Batch, list[int]](list)
    for i in np.flatnonzero(averaged.whole).tolist():
        rows[averaged.times.batches[i]].append(i)
    return {
        **_kind_steps(launches, averaged, gaps, exposed_ns),
        "requests": _least_and_most([batch.requests for batch in rows]),
        "tokens": _least_and_most([batch.tokens for batch in rows]),
        "batches": [
            {
                "requests": batch.requests,
                "tokens": batch.tokens,
                "prefills": batch.prefills,
                "context_under": batch.context_under,
                **averaged.timing(np.array(at), gaps.known),
            }
            for batch, at in sorted(rows.items(), key=lambda pair: -len(pair[1]))
        ],
    }


def _least_and_most(sizes: list[int | None]) -> list[int] | None:
    known = [size for size in sizes if size is not None]
    return [min(known), max(known)] if len(known) == len(sizes) else None


def shares_of(kind: Kind) -> dict[Batch, float]:
    """Each batch's share of a kind's steps."""
    return {_batch(kind, row): row["steps"] / kind["steps"] for row in kind["batches"]}


def _batch(kind: Kind, row: BatchSteps) -> Batch:
    return Batch(kind["kind"], row["requests"], row["tokens"], row["prefills"], row["context_under"])


def batches_in(mean: MeanStep) -> dict[Batch, Timing]:
    """A server's steps of all kinds, by their batch."""
    return {_batch(kind, row): row for kind in mean["kinds"] for row in kind["batches"]}


def _slow_step(averaged: Averaged) -> int | None:
    """A step that no other follows also lasts for what would overlap with one, so it counts only with more work."""
    times, work = averaged.times, averaged.work
    counts = times.followed | (work > _SLOW * np.median(work)) | (not times.followed.any())
    of_kind = np.array([batch.kind == averaged.kind for batch in times.batches] or [True] * len(work))
    ns = np.minimum(times.rounds.ns, times.duration_ns) * counts * of_kind
    slow = of_kind.sum() > 2 and ns.max() > _SLOW * averaged.median(times.rounds.ns, averaged.timed)
    return int(times.step[ns.argmax()]) if slow else None


def _updates(launches: Launches, averaged: Averaged) -> dict[str, Timing]:
    if not (launches.schedule.phase == PHASES.index("backward")).any():
        return {}
    kinds = {WITH_UPDATE: averaged.whole & averaged.updates, WITHOUT_UPDATE: averaged.whole & ~averaged.updates}
    return {kind: averaged.timing(np.flatnonzero(steps), True) for kind, steps in kinds.items() if steps.any()}
