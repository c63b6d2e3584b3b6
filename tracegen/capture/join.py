"""Puts the counters of one iteration on the launches of all iterations."""

import re
from dataclasses import replace

import numpy as np

from tracegen.traces.recording import Recording


class Mismatch(Exception):
    """The two passes did not run the same kernels."""


def function_name(name: str) -> str:
    """The bare function name, which is all that the two tools' demanglers agree on."""
    if name.startswith("_Z"):
        return _mangled_name(name)
    bare = re.sub(r"\(anonymous namespace\)|<unnamed>", "", name)
    count = 1
    while count:
        bare, count = re.subn(r"<[^<>]*>|\([^()]*\)", "", bare)
    return re.split(r"::|\s", re.split(r"[<(]", bare)[0].strip())[-1]


def _mangled_name(name: str) -> str:
    """The last length-prefixed identifier before the template or function arguments."""
    rest, last = re.sub(r"^_ZN?", "", name), name
    nested = name.startswith("_ZN")
    while match := re.match(r"L?(\d+)", rest):
        end = match.end() + int(match[1])
        last, rest = rest[match.end() : end], rest[end:]
        if not nested:
            break
    return last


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
    joined = replace(timeline, metrics={name: values[twin] for name, values in counters.metrics.items()})
    return joined.with_provenance(backend="nsight", flags=(*timeline.provenance.flags, "per_kernel_means"))
