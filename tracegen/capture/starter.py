"""Captures the starter corpus within a time budget: first timelines, then counters, cheapest workloads first."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tracegen.capture.backends import Backend, Launch, NoTimelines
from tracegen.capture.join import launches_to_profile
from tracegen.capture.ncu import CacheControl, NoCounters
from tracegen.capture.order import starter_order, suite_of
from tracegen.capture.sweep import Tally, sweep
from tracegen.corpus.layout import Location
from tracegen.corpus.store import stored_provenance
from tracegen.labels.taxonomy import L2
from tracegen.system.errors import InputError
from tracegen.traces.recording import TIMELINE_ONLY
from tracegen.traces.recording_file import read_recording
from tracegen.workloads.base import Workload
from tracegen.workloads.cuda.motifs import MOTIFS


class Stage(NamedTuple):
    """One sweep of `capture_starter`: its backend, its counts, and the error that ended it early, if any."""

    backend: type[Backend]
    tally: Tally
    ended_by: NoCounters | NoTimelines | None = None


def capture_starter(
    workloads: Sequence[Workload],
    root: Path,
    backend: type[Backend],
    budget_s: float,
    timeout_s: float = 45,
    timeline_share: float = 0.25,
    cache_control: CacheControl = "all",
    on_batch: Callable[[], object] | None = None,
) -> Iterator[Stage]:
    """Capture Recordings of `workloads` into `root`, and yield a `Stage` after each sweep.

    A backend with counters first spends `timeline_share` of the budget on timelines alone. If timelines or
    counters do not work on this machine, the remaining time goes to the other. The other arguments are as in `sweep`.
    """
    deadline = time.monotonic() + budget_s

    def run(order: Sequence[Workload], using: type[Backend], share: float = 1) -> Stage:
        left_s, tally = share * (deadline - time.monotonic()), Tally()
        try:
            sweep(
                order, root, using, budget_s=left_s, timeout_s=timeout_s, recordings_only=True,
                cache_control=cache_control, on_batch=on_batch, tally=tally,
            )  # fmt: skip
        except (NoCounters, NoTimelines) as error:
            return Stage(using, tally, error)
        return Stage(using, tally)

    if not backend.adds_counters:
        yield run(starter_order(workloads), backend)
        return
    yield (stage := run(starter_order(workloads), Launch, timeline_share))
    failed, launches = {problem.workload for problem in stage.tally.problems}, _launches(workloads, root)
    order = [workload for workload in starter_order(workloads, launches) if workload.name not in failed]
    if stage.ended_by:
        order = [workload for workload in order if workload.name in launches]
    yield (stage := run(order, backend))
    if isinstance(stage.ended_by, NoCounters):
        yield run(order, Launch)


def _launches(workloads: Sequence[Workload], root: Path) -> dict[str, int]:
    found = {}
    for workload in workloads:
        with contextlib.suppress(InputError, KeyError):  # no Recording, or not one of a capture
            stored = read_recording(Location(root, workload.motif, workload.variant).recording)
            found[workload.name] = launches_to_profile(stored)
    return found


class Coverage(NamedTuple):
    """How much of a list of workloads has been captured, and how much of that has counters."""

    by_suite: list[tuple[object, ...]]
    """A row per suite: its name, then counts of groups, Recordings, those with counters, and groups with counters."""
    classes: int
    """How many declared L2 classes have counters."""
    motifs: int
    """How many CUDA motifs have counters."""


def coverage(workloads: Sequence[Workload], root: Path) -> Coverage:
    """Count which of `workloads` have a Recording in the corpus at `root`, and which of those have counters."""
    stored = [(w, stored_provenance(Location(root, w.motif, w.variant))) for w in workloads]
    recorded = [w for w, provenance in stored if provenance]
    counted = [w for w, provenance in stored if provenance and provenance.backend != TIMELINE_ONLY]

    def groups(some: Sequence[Workload]) -> Counter[str]:
        return Counter(suite for suite, *_ in {(suite_of(w), w.motif, w.group) for w in some})

    columns = (groups(workloads), *(Counter(map(suite_of, some)) for some in (recorded, counted)), groups(counted))
    rows = [(suite, *(column[suite] for column in columns)) for suite in dict.fromkeys(map(suite_of, workloads))]
    classes = {w.declared for w in counted} & set(L2)
    return Coverage(rows, len(classes), len({w.motif for w in counted} & MOTIFS.keys()))
