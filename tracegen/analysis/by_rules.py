"""Labels launches without a model: from their operators, their twins and their kernel names.

A launch's twins are the profile's other launches with the same kernel name, grid and block.
"""

from collections import defaultdict
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from tracegen.labels.names import COMMUNICATION
from tracegen.labels.user_rules import UserRules
from tracegen.networks.batches import distinct
from tracegen.system.console import notice
from tracegen.traces.arrays import Ints
from tracegen.traces.labelling import by_precedence, labels_by_name, labels_by_operator
from tracegen.traces.launches import CLASSES, SOURCES, Launches
from tracegen.traces.recording import Recording

_GRID_AND_BLOCK = slice(6)
_COMMUNICATION = CLASSES.index(COMMUNICATION)


def operator_names(recording: Recording) -> list[str]:
    """Return an operator name for each of the Recording's contexts, or an empty string where it has no operator.

    It is the collective if there is one, else the operator that gives the class, else the innermost.
    """
    return labels_by_operator(recording)[1]


def label(launches: Launches, rules: UserRules) -> dict[str, int]:
    """Label `launches` in place, in the order of `by_precedence`. `rules` come before the built-in rules of their kind.

    Returns how many launches have a class from both operator and name (`compared`), and for how many of those the L1
    classes are equal (`agreeing`).
    """
    r = launches.recording
    by_context, launches.operators[:] = labels_by_operator(r, rules, ranges=True)
    user_classes = [rules.for_kernel(name) for name in r.names]
    by_operator, by_name = by_context[:, r.context_id], labels_by_name(r, user_classes)
    # An optimiser's step may hold any work, and a collective's kernel is one under any operator.
    in_optimiser = np.array([name.startswith("Optimizer.") for name in launches.operators])[r.context_id]
    overruled = (by_name[0] != by_operator[0]) & ((in_optimiser & (by_name[0] >= 0)) | (by_name[0] == _COMMUNICATION))
    (launches.l1[:], launches.l2[:]), launches.source[:] = by_precedence(
        SOURCES, operator=by_operator, twin=partial(_by_twins, launches, by_context), name=by_name, overruled=overruled
    )
    launches.sure_of[:] = np.where(launches.source >= 0, 1 + (launches.l2 >= 0), -1)
    if any(user_classes):
        matched = np.array(list(map(bool, user_classes)))[r.name_id]
        by_others = np.count_nonzero(launches.source[matched] != SOURCES.index("name"))
        notice(
            f"Your kernel rules match {matched.sum():,} launches. For {by_others:,} of them the rule is not used, "
            "because an operator, or another launch of the same kernel, already gives the class."
        )
    if rules.operators:
        user_class = cache(rules.for_operator)
        ruled = np.array([bool(user_class(name)) for name in launches.operators])[r.context_id]
        if lost := np.count_nonzero(ruled & overruled):
            notice(
                f"Your operator rules are not used for {lost:,} launches, whose kernel names come first: "
                "they are collectives, or lie in an optimiser's step."
            )
    both = (by_operator[0] >= 0) & (by_name[0] >= 0)
    return {"compared": int(both.sum()), "agreeing": int((by_operator[0] == by_name[0])[both].sum())}


def _by_twins(launches: Launches, by_context: Ints, labelled: NDArray[np.bool_]) -> Ints:
    """Return each launch's label according to those of its twins that are `labelled`.

    The twins must all have one class, or one operator and one L1 class.
    """
    r = launches.recording
    twin = distinct(np.column_stack([r.name_id, r.shape[:, _GRID_AND_BLOCK]]))
    seen, context_labels = defaultdict(set), by_context.T.tolist()
    for pair in np.unique((twin * len(r.contexts) + r.context_id)[labelled]).tolist():
        key, context = divmod(pair, len(r.contexts))
        seen[key].add((*context_labels[context], launches.operators[context]))
    labels = np.full((twin.max() + 1, 2), -1)
    for key, found in seen.items():
        l1, l2, operators = map(set, zip(*found, strict=True))
        if len(l1) == 1 and 1 in (len(l2), len(operators)):
            labels[key] = l1.pop(), l2.pop() if len(l2) == 1 else -1
    return labels[twin].T
