"""Placing groups so that classes reach every part.

A group can hold several classes, so a greedy choice for one class may block another. When it does,
the classes that share groups are solved again together, by backtracking.
"""

from collections.abc import Iterator, Mapping, Sequence

Need = tuple[str, str]
"""A class, and a part that should hold it."""

_MAX_TRIES = 20_000
"""The problem is NP-hard in general; a search this long counts as "not possible"."""


def cover(
    wishes: Sequence[Sequence[Need]], candidates: Mapping[Need, Sequence[str]], fixed: Mapping[str, str]
) -> dict[str, str]:
    """Place groups so that the `wishes` are met. Returns the part of each group that was placed, or is `fixed`.

    A wish is a list of needs that are met together or not at all, and earlier wishes come first. `candidates` lists
    the groups that would meet each need, best first.
    """
    placed = dict(fixed)
    granted: list[Need] = []
    for wish in wishes:
        solution = _solve(wish, candidates, placed, iter(range(_MAX_TRIES)))
        if solution is None:
            needs, groups = _entangled(wish, granted, candidates)
            kept = {group: part for group, part in placed.items() if group in fixed or group not in groups}
            solution = _solve(needs, candidates, kept, iter(range(_MAX_TRIES)))
        if solution is not None:
            placed = solution
            granted += wish
    return placed


def _entangled(
    wish: Sequence[Need], granted: Sequence[Need], candidates: Mapping[Need, Sequence[str]]
) -> tuple[list[Need], set[str]]:
    """The wish with every granted need that competes for its groups, directly or not; and those groups."""
    needs = list(wish)
    groups: set[str] = set()
    for need in needs:
        groups.update(candidates[need])
        needs += [other for other in granted if other not in needs and not groups.isdisjoint(candidates[other])]
    return needs, groups


def _solve(
    needs: Sequence[Need],
    candidates: Mapping[Need, Sequence[str]],
    placed: dict[str, str],
    tries: Iterator[int],
) -> dict[str, str] | None:
    unmet = [need for need in needs if all(placed.get(group) != need[1] for group in candidates[need])]
    if not unmet:
        return placed
    free = {need: [group for group in candidates[need] if group not in placed] for need in unmet}
    classes = [name for name, _ in unmet]
    need = min(unmet, key=lambda need: len(free[need]) - classes.count(need[0]))
    if len(free[need]) < classes.count(need[0]):
        return None
    for group, _ in zip(free[need], tries, strict=False):
        if (solution := _solve(unmet, candidates, placed | {group: need[1]}, tries)) is not None:
            return solution
    return None
