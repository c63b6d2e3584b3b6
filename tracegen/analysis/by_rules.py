"""Labels launches without a model: from their operators, their twins and their kernel names.

A launch's twins are the profile's other launches with the same kernel name, grid and block.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar

import numpy as np

from tracegen.labels.call import Call
from tracegen.labels.names import COMMUNICATION
from tracegen.labels.operators import collective, label_calls
from tracegen.labels.taxonomy import Label
from tracegen.labels.user_rules import UserRules
from tracegen.networks.batches import distinct
from tracegen.system.console import notice
from tracegen.traces.labelling import label_of, labels_by_name
from tracegen.traces.launches import CLASSES, SOURCES, Launches
from tracegen.traces.recording import Ints, Recording

_T = TypeVar("_T")
_Calls = tuple[Call, ...]
_GRID_AND_BLOCK = slice(6)
_DECIDING_RANGES = ("Optimizer.", "nccl:")
_COMMUNICATION = CLASSES.index(COMMUNICATION)


def operator_names(recording: Recording) -> list[str]:
    """Return an operator name for each of the Recording's contexts, or an empty string where it has no operator.

    It is the collective if there is one, else the operator that gives the class, else the innermost.
    """

    def name(calls: _Calls, _: tuple[str, ...]) -> str:
        return collective(calls) or label_calls(calls)[1] or (calls[-1].name if calls else "")

    return _once_each(name, ((context.operators, ()) for context in recording.contexts))


def _once_each(
    work: Callable[[_Calls, tuple[str, ...]], _T], stacks: Iterable[tuple[_Calls, tuple[str, ...]]]
) -> list[_T]:
    """Map pairs of operators and ranges. Every step repeats the same `Call` objects, which need not be hashable."""
    known: dict[tuple[Any, ...], _T] = {}
    results = []
    for calls, ranges in stacks:
        if (key := (ranges, *map(id, calls))) not in known:
            known[key] = work(calls, ranges)
        results.append(known[key])
    return results


def label(launches: Launches, rules: UserRules) -> dict[str, int]:
    """Label `launches` in place: by operator, then by twin, then by kernel name. `rules` come before built-in rules.

    Returns how many launches have a class from both operator and name (`compared`), and for how many of those the L1
    classes are equal (`agreeing`).
    """
    r = launches.recording
    by_context = _by_operators(launches, rules)
    own = [rules.for_kernel(name) for name in r.names]
    by_operator, by_name = np.array(by_context)[r.context_id].T, labels_by_name(r, own)
    # An optimiser's step may hold any work, and a collective's kernel is one under any operator.
    in_optimiser = np.array([name.startswith("Optimizer.") for name in launches.operators])[r.context_id]
    overruled = (by_name[0] != by_operator[0]) & ((in_optimiser & (by_name[0] >= 0)) | (by_name[0] == _COMMUNICATION))
    launches.settle(np.where(overruled, -1, by_operator[0]), by_operator[1], "operator")
    launches.settle(*_by_twins(launches, by_context), "twin")
    launches.settle(*by_name, "name")
    if any(own):
        matched = np.array(list(map(bool, own)))[r.name_id]
        by_others = np.count_nonzero(launches.source[matched] != SOURCES.index("name"))
        notice(
            f"Your kernel rules match {matched.sum():,} launches. For {by_others:,} of them the rule is not used, "
            "because an operator, or another launch of the same kernel, already gives the class."
        )
    if rules.operators:
        own_operator = cache(rules.for_operator)
        ruled = np.array([bool(own_operator(name)) for name in launches.operators])[r.context_id]
        if lost := np.count_nonzero(ruled & overruled):
            notice(
                f"Your operator rules are not used for {lost:,} launches, whose kernel names come first: "
                "they are collectives, or lie in an optimiser's step."
            )
    both = (by_operator[0] >= 0) & (by_name[0] >= 0)
    return {"compared": int(both.sum()), "agreeing": int((by_operator[0] == by_name[0])[both].sum())}


def _by_operators(launches: Launches, rules: UserRules) -> list[Label]:
    """Return a label for each context. Ranges count too, since a profile shows an optimiser's step as a range."""
    own = cache(rules.for_operator)

    @cache
    def deciding(ranges: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in ranges if own(name) or name.startswith(_DECIDING_RANGES))

    def decide(calls: _Calls, names: tuple[str, ...]) -> tuple[Label, str]:
        for name in (*(call.name for call in calls), *reversed(names)):
            if own(name):
                return label_of(own(name)), name
        ranges = list(map(Call, names))
        if name := collective(calls) or collective(ranges):
            return label_of(COMMUNICATION), name
        return label_calls([*ranges, *calls])

    decided = _once_each(decide, ((c.operators, deciding(c.ranges)) for c in launches.recording.contexts))
    launches.operators[:] = [name or inner for (_, name), inner in zip(decided, launches.operators, strict=True)]
    return [label for label, _ in decided]


def _by_twins(launches: Launches, by_context: list[Label]) -> tuple[Ints, Ints]:
    """Return each launch's L1 and L2 class according to its labelled twins, or -1.

    The twins must all have one class, or one operator and one L1 class.
    """
    r = launches.recording
    twin = distinct(np.column_stack([r.name_id, r.shape[:, _GRID_AND_BLOCK]]))
    seen = defaultdict(set)
    for pair in np.unique((twin * len(r.contexts) + r.context_id)[launches.source >= 0]).tolist():
        key, context = divmod(pair, len(r.contexts))
        seen[key].add((*by_context[context], launches.operators[context]))
    labels = np.full((twin.max() + 1, 2), -1)
    for key, found in seen.items():
        l1, l2, operators = map(set, zip(*found, strict=True))
        if len(l1) == 1 and 1 in (len(l2), len(operators)):
            labels[key] = l1.pop(), l2.pop() if len(l2) == 1 else -1
    return labels[twin, 0], labels[twin, 1]
