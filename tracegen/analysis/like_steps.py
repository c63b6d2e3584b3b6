"""Matches each group of a file's steps, such as a server's steps of one batch, with the same in the other files."""

from collections import defaultdict
from collections.abc import Iterator
from math import sqrt
from typing import NamedTuple

import numpy as np

from tracegen.analysis.changes import Change
from tracegen.analysis.likeness import Basis
from tracegen.analysis.mean_step import MeanStep, Timing, batches_in
from tracegen.analysis.spread import NO_SPREAD, REACH, noise, spread

_RARE, _MANY = 5, 5
"""Groups of fewer than 5 steps are rare. They are judged together, where a kind has 5 or more of them."""


class Like(NamedTuple):
    """Steps that do the same work in all files: their time, how many each file has, and a server's kind of step."""

    length: Change
    steps: list[int]
    kind: str | None


def like_steps(means: list[MeanStep], basis: Basis, typical: list[Change]) -> list[Like]:
    """The groups that all files have, the commonest first.

    If the typical step is one of these groups, its row in `typical` is used for it, and comes first.
    """
    first, *others = groups = [basis.groups(mean) for mean in means]
    main = means[0]["kinds"][0]["batches"] if means[0]["kinds"] else []
    whole = basis.what in ("steps", "step time") and (len(main) == 1 or not all(groups))
    found = [Like(row, [mean["steps"] for mean in means], means[0]["kind"]) for row in typical if whole and row.alike]
    found, kinds = found[:1], {str(batch): batch.kind for batch in batches_in(means[0])}
    commonest = [max(group.values(), key=lambda timing: timing["steps"]) for group in groups if group]
    for name in sorted(set(first).intersection(*others)):
        if not (whole and any(first[name] is batch for batch in main)):
            timings = [group[name] for group in groups]
            times, steps = [timing["duration_ns"] for timing in timings], [timing["steps"] for timing in timings]
            alike = len({timing["has_gap"] for timing in timings}) == 1
            within = noise(times, list(map(_spread, timings, commonest)))
            length = Change("median " * (max(steps) > 1) + name, "figure", "", [], times, alike, within)
            found.append(Like(length, steps, kinds.get(name)))
    return [*found[:whole], *sorted(_pooled(found[whole:]), key=lambda like: -like.steps[0])]


def _spread(timing: Timing, commonest: Timing) -> list[float]:
    """A rare group's spread is at least that of the commonest group, widened since it has fewer steps."""
    own, lent = timing["spread"] or NO_SPREAD, commonest["spread"] or NO_SPREAD
    wider = sqrt(commonest["steps"] / timing["steps"] / 2) if timing["steps"] < _RARE else 0
    return [min(own[0], max(lent[0] ** wider, 1 / REACH)), max(own[1], min(lent[1] ** wider, REACH))]


def _pooled(likes: list[Like]) -> Iterator[Like]:
    """Among many rare batches, one would be slow by chance, so the one with the median change stands for all.

    A batch of 3 or more steps is still judged alone if it is slower by more than any spread could explain.
    """
    rare = defaultdict(list)
    for like in likes:
        row, least = like.length, _RARE if 1 + like.length.share <= REACH**2 else 3
        if len(row.times) == 2 and row.alike and all(row.times) and min(like.steps) < least:
            rare[like.kind].append(like)
        else:
            yield like
    for kind, some in rare.items():
        if len(some) < _MANY:
            yield from some
            continue
        rows = sorted((like.length for like in some), key=lambda row: row.share)
        middle, ratios = rows[len(rows) // 2], np.array([1 + row.share for row in rows])
        apart = spread(ratios, np.zeros(len(rows), np.int64), np.arange(len(rows)) == len(rows) // 2)
        name = f"{middle.name} (the median change of {len(rows):,} rare batches)"
        steps = [sum(like.steps[i] for like in some) for i in range(2)]
        yield Like(middle._replace(name=name, noise=noise(middle.times, [None, apart])), steps, kind)
