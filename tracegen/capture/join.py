"""Puts the counters of one iteration on the launches of all iterations."""

from dataclasses import replace

import numpy as np

from tracegen.labels.demangling import function_name
from tracegen.traces.recording import Ints, Recording

_OF_THE_MACHINE = ("device__attribute_", "c2clink__", "numa__", "nvlink__", "profiler__")
"""Constants that ncu repeats for every launch. They are left out, since the starter's Recordings must stay small."""


class Mismatch(Exception):
    """The two passes did not run the same kernels."""


def link_tag(tag: str, link: int) -> str:
    return f"{tag}_link{link}"


def launches_to_profile(timeline: Recording) -> int:
    """How many launches ncu will replay. For a chain it is an estimate: the distinct ones."""
    details = timeline.provenance.details
    if "link_repeats" not in details:
        return max(len(timeline) // details["iterations"], 1)
    rows = np.column_stack([timeline.name_id, timeline.context_id, np.nan_to_num(timeline.shape[:, :6])])
    return len(np.unique(rows, axis=0))


def one_iteration(report: Recording, tag: str, timeline: Recording) -> Recording:
    """A workload's launches in the report of its batch, with each link of a chain repeated as in the timeline."""

    def rows(name: str) -> Ints:
        return np.flatnonzero(np.array([name in context.ranges for context in report.contexts])[report.context_id])

    repeats = timeline.provenance.details.get("link_repeats")
    parts = [np.tile(rows(link_tag(tag, i)), times) for i, times in enumerate(repeats)] if repeats else [rows(tag)]
    return report.take(np.concatenate(parts))


def join(timeline: Recording, counters: Recording) -> Recording:
    """Match launches in the order of queueing, and check each pair's name and grid."""
    iterations = timeline.provenance.details["iterations"]
    if len(timeline) != iterations * len(counters):
        raise Mismatch(
            f"the timeline has {len(timeline)} launches in {iterations} iterations, and ncu saw {len(counters)} in one"
        )
    queued = np.arange(len(timeline)) if timeline.correlation is None else timeline.correlation
    twin = np.argsort(np.argsort(queued, kind="stable")) % len(counters)
    ours, theirs = (np.array([function_name(name) for name in r.names])[r.name_id] for r in (timeline, counters))
    grid, their_grid = timeline.shape[:, :3], counters.shape[twin, :3]
    for i in np.flatnonzero((ours != theirs[twin]) | (grid != their_grid).any(1))[:1]:
        raise Mismatch(
            f"launch {twin[i]} is {ours[i]} with grid {grid[i].tolist()} in the timeline, "
            f"and {theirs[twin[i]]} with grid {their_grid[i].tolist()} under ncu"
        )
    metrics = {name: values[twin] for name, values in counters.metrics.items() if not name.startswith(_OF_THE_MACHINE)}
    joined = replace(timeline, metrics=metrics, units={n: unit for n, unit in counters.units.items() if n in metrics})
    return joined.with_provenance(backend="nsight", flags=(*timeline.provenance.flags, "per_kernel_means"))
