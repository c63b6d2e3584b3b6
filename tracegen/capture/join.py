"""Joins a workload's two passes: ncu profiles one iteration, and its counters go to every timed iteration."""

from dataclasses import replace

import numpy as np

from tracegen.labels.demangling import function_name
from tracegen.traces.arrays import Ints
from tracegen.traces.recording import Recording

_OF_THE_MACHINE = ("device__attribute_", "c2clink__", "numa__", "nvlink__", "profiler__")
"""Prefixes of metrics that describe the machine and repeat for every launch. They are dropped to keep files small."""


class Mismatch(Exception):
    """The two passes did not run the same kernels."""


def link_tag(tag: str, link: int) -> str:
    """Return the name of the NVTX range around call number `link` of a chain; see `Program.links`."""
    return f"{tag}_link{link}"


def launches_to_profile(timeline: Recording) -> int:
    """Return how many launches ncu will profile for this timeline's workload, normally those of one iteration.

    A chain's repeated calls are profiled once, so its count is estimated as the number of distinct launches.
    """
    details = timeline.provenance.details
    if "link_repeats" not in details:
        return max(len(timeline) // details["iterations"], 1)
    rows = np.column_stack([timeline.name_id, timeline.context_id, np.nan_to_num(timeline.shape[:, :6])])
    return len(np.unique(rows, axis=0))


def one_iteration(report: Recording, tag: str, timeline: Recording) -> Recording:
    """Return the launches of one workload, found by its NVTX range `tag`, from the ncu report of a whole batch.

    ncu sees each call of a chain once, so those launches are repeated as often as `timeline` ran the call.
    """

    def rows(name: str) -> Ints:
        return np.flatnonzero(np.array([name in context.ranges for context in report.contexts])[report.context_id])

    repeats = timeline.provenance.details.get("link_repeats")
    parts = [np.tile(rows(link_tag(tag, i)), times) for i, times in enumerate(repeats)] if repeats else [rows(tag)]
    return report.take(np.concatenate(parts))


def join(timeline: Recording, counters: Recording) -> Recording:
    """Return `timeline` with the metrics of `counters`, which holds one iteration, copied to every iteration.

    Launches are paired in the order in which they were queued. Raises `Mismatch` if their numbers differ, or a pair
    differs in function name or grid.
    """
    iterations = timeline.provenance.details["iterations"]
    if len(timeline) != iterations * len(counters):
        raise Mismatch(
            f"the timeline has {len(timeline)} launches in {iterations} iterations, and ncu saw {len(counters)} in one"
        )
    queued = np.arange(len(timeline)) if timeline.correlation is None else timeline.correlation
    paired = np.argsort(np.argsort(queued, kind="stable")) % len(counters)
    ours, theirs = (np.array([function_name(name) for name in r.names])[r.name_id] for r in (timeline, counters))
    grid, their_grid = timeline.shape[:, :3], counters.shape[paired, :3]
    for i in np.flatnonzero((ours != theirs[paired]) | (grid != their_grid).any(1))[:1]:
        raise Mismatch(
            f"launch {paired[i]} is {ours[i]} with grid {grid[i].tolist()} in the timeline, "
            f"and {theirs[paired[i]]} with grid {their_grid[i].tolist()} under ncu"
        )
    metrics = {
        name: values[paired] for name, values in counters.metrics.items() if not name.startswith(_OF_THE_MACHINE)
    }
    joined = replace(timeline, metrics=metrics, units={n: unit for n, unit in counters.units.items() if n in metrics})
    return joined.with_provenance(backend="nsight", flags=(*timeline.provenance.flags, "per_kernel_means"))
