"""What a score rests on, as JSON values and in words."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tracegen.evaluation.bootstrap import Estimate
from tracegen.evaluation.confusion import can_score
from tracegen.labels.taxonomy import LEVELS
from tracegen.system.wording import counted
from tracegen.traces.recording import Floats

Basis = Mapping[str, Any]
"""What `basis_of` returns, or any mapping with its keys."""

INTERVALS = "Brackets are 95% intervals from a bootstrap over groups, and are unknown with one group."
_FEW_GROUPS = 10
_MOST_NAMED = 12


def basis_of(
    level: str, support: Floats, groups: Sequence[str] | NDArray[np.str_], trained: ArrayLike
) -> dict[str, Any]:
    """Count the labelled items (`n`), their traces and their groups, and add the keys of `classes_of`.

    `support` is [traces, classes], with the true items of each class, and `groups` has each trace's group.
    """
    labelled = support.sum(1) > 0
    counts = {
        "n": int(support.sum()),
        "n_traces": int(labelled.sum()),
        "n_groups": len(set(compress(groups, labelled))),
    }
    return counts | classes_of(level, support.sum(0), trained)


def classes_of(level: str, support: ArrayLike, trained: ArrayLike) -> dict[str, Any]:
    """Name the `classes` in the truth and the trained ones that went `untested`, from the items per class of both.

    `no_score` is the reason why these items get no score, or None if they get one.
    """
    names, tested = LEVELS[level], np.asarray(support) > 0
    classes = list(compress(names, tested))
    reason = f"the truth has only the class {classes[0]}" if classes else f"nothing has an {level.upper()} label"
    return {
        "classes": classes,
        "untested": list(compress(names, (np.asarray(trained) > 0) & ~tested)),
        "no_score": None if can_score(tested) else reason,
    }


def estimate_in(scores: Mapping[str, Any], name: str) -> Estimate:
    """Read back what `Estimate.keyed` gave."""
    return Estimate(*map(scores.get, Estimate(None).keyed(name)))


def in_words(basis: Basis) -> str:
    """Return the counts, as in `95 traces, 6 groups, 4 classes, 2 untested`."""
    counts = {"trace": basis["n_traces"], "group": basis["n_groups"], "class": len(basis["classes"])}
    untested = f", {len(basis['untested'])} untested" * bool(basis["untested"])
    return ", ".join(counted(number, noun) for noun, number in counts.items()) + untested


def gaps(bases: Mapping[str, Basis]) -> list[str]:
    """Return sentences that say which of the named scores are withheld and why, and which classes went untested."""
    names_by_gap: dict[tuple[str, str], list[str]] = {}
    for name, basis in bases.items():
        if basis["no_score"]:
            names_by_gap.setdefault(("No score for", basis["no_score"]), []).append(name)
        elif untested := basis["untested"]:
            more = f" and {len(untested) - _MOST_NAMED} more" * (len(untested) > _MOST_NAMED)
            names_by_gap.setdefault(("Untested in", ", ".join(untested[:_MOST_NAMED]) + more), []).append(name)
    ordered = sorted(names_by_gap, key=lambda gap: gap[0])
    return [f"{start} {' and '.join(names_by_gap[start, end])}: {end}." for start, end in ordered]


def few_groups(bases: Sequence[Basis]) -> str | None:
    """Return the advice to cross-validate, if any of these scores of one held-out part rests on few groups."""
    scored = [basis for basis in bases if not basis["no_score"]] or [basis for basis in bases if basis["n"]]
    if (fewest := min((basis["n_groups"] for basis in scored), default=_FEW_GROUPS)) >= _FEW_GROUPS:
        return None
    return f"A score rests on only {counted(fewest, 'group')}. With folds=N, train and benchmark test on every group."
