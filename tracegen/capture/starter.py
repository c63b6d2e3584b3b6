"""Captures the starter within a budget: timelines for a share of it, and then counters, cheapest first."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tracegen.capture.backends import Backend, Launch, NoTimelines
from tracegen.capture.join import launches_to_profile
from tracegen.capture.ncu import CacheControl, NoCounters
from tracegen.capture.plan import source_of, starter_order
from tracegen.capture.sweep import Tally, sweep
from tracegen.corpus.layout import Location
from tracegen.corpus.store import stored_provenance
from tracegen.errors import InputError
from tracegen.labels.taxonomy import L2
from tracegen.traces.recording import TIMELINE_ONLY
from tracegen.traces.recording_file import read_recording
from tracegen.workloads.base import Workload
from tracegen.workloads.cuda.motifs import MOTIFS


@dataclass(frozen=True)
class StarterSettings:
    budget_s: float
    timeout_s: float = 45
    timeline_share: float = 0.25
    cache_control: CacheControl = "all"


class Stage(NamedTuple):
    backend: type[Backend]
    tally: Tally
    ended_by: NoCounters | NoTimelines | None = None


def capture_starter(
    workloads: Sequence[Workload],
    root: Path,
    backend: type[Backend],
    settings: StarterSettings,
    on_batch: Callable[[], object] | None = None,
) -> Iterator[Stage]:
    """Each stage as it ends. If one of the two passes does not work here, the time that is left goes to the other."""
    deadline = time.monotonic() + settings.budget_s

    def run(order: Sequence[Workload], using: type[Backend], share: float = 1) -> Stage:
        budget_s, tally = share * (deadline - time.monotonic()), Tally()
        try:
            sweep(
                order, root, using, budget_s=budget_s, timeout_s=settings.timeout_s, recordings_only=True,
                cache_control=settings.cache_control, on_batch=on_batch, tally=tally,
            )  # fmt: skip
        except (NoCounters, NoTimelines) as error:
            return Stage(using, tally, error)
        return Stage(using, tally)

    if not backend.adds_counters:
        yield run(starter_order(workloads), backend)
        return
    yield (stage := run(starter_order(workloads), Launch, settings.timeline_share))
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
    """What a folder holds of some workloads."""

    by_source: list[tuple[object, ...]]
    """The source, its groups, its Recordings, those with counters, and the groups with counters."""
    classes: int
    """The declared L2 classes that have counters."""
    motifs: int
    """The CUDA motifs that have counters."""


def coverage(workloads: Sequence[Workload], root: Path) -> Coverage:
    stored = [(w, stored_provenance(Location(root, w.motif, w.variant))) for w in workloads]
    recorded = [w for w, provenance in stored if provenance]
    counted = [w for w, provenance in stored if provenance and provenance.backend != TIMELINE_ONLY]

    def groups(own: Sequence[Workload]) -> Counter[str]:
        return Counter(source for source, *_ in {(source_of(w), w.motif, w.group) for w in own})

    columns = (groups(workloads), *(Counter(map(source_of, own)) for own in (recorded, counted)), groups(counted))
    rows = [(source, *(column[source] for column in columns)) for source in dict.fromkeys(map(source_of, workloads))]
    classes = {w.declared for w in counted} & set(L2)
    return Coverage(rows, len(classes), len({w.motif for w in counted} & MOTIFS.keys()))
