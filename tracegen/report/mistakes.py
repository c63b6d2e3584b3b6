"""Picks what the evaluation page shows of a model's mistakes: its worst classes, confusions and traces."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracegen.evaluation.confusion import Confusion, can_score
from tracegen.evaluation.scoring import UNIT, Evaluation
from tracegen.labels.taxonomy import LEVELS
from tracegen.traces.arrays import Ints

Row = Mapping[str, Any]

MOST_WRONG_TRACES, MOST_RIGHT_TRACES = 5, 3
_WORST = {"l1": 5, "l2": 8}
_CONFUSIONS, _TAKEN_FOR = 12, 3


class WorstClass(NamedTuple):
    """A class with its scores, and the classes that it is mixed up with, the commonest first."""

    name: str
    support: int
    f1: float
    taken_for: list[tuple[str, float]]
    """Each with its share of this class's items."""
    taken_for_it: list[str]


def worst_classes(evaluation: Evaluation, level: str) -> tuple[str, list[WorstClass]]:
    """The unit, and the classes with the lowest F1 below 1. There are none if the level has no score.

    A model of launches is judged per launch, and so are bins if the traces' own classes give no score.
    """
    unit = UNIT[evaluation.metrics["model"]["steps"]]
    if unit == "bin" and not evaluation.metrics["trace"][level]["no_score"]:
        unit = "trace"
    confusion, names = evaluation.confusions[unit, level], LEVELS[level]
    wrong, support, f1 = _off_diagonal(confusion), confusion.support, confusion.f1
    flawed = np.flatnonzero((support > 0) & (f1 < 1) & can_score(support))
    return unit, [
        WorstClass(
            names[i],
            int(support[i]),
            float(f1[i]),
            [(names[j], wrong[i, j] / support[i]) for j in _largest(wrong[i], _TAKEN_FOR)],
            [names[j] for j in _largest(wrong[:, i], _TAKEN_FOR)],
        )
        for i in sorted(flawed, key=lambda i: (f1[i], -support[i]))[: _WORST[level]]
    ]


def commonest_confusions(confusion: Confusion, names: Sequence[str]) -> list[Row]:
    """The largest cells off the diagonal."""
    wrong = _off_diagonal(confusion)
    cells = (divmod(cell, len(names)) for cell in _largest(wrong.ravel(), _CONFUSIONS))
    return [
        {"true": names[i], "predicted": names[j], "count": wrong[i, j], "share": wrong[i, j] / confusion.support[i]}
        for i, j in cells
    ]


def _off_diagonal(confusion: Confusion) -> Ints:
    return confusion.counts - np.diag(confusion.counts.diagonal())


def _largest(counts: Ints, most: int) -> list[int]:
    return [int(i) for i in np.argsort(-counts, kind="stable")[:most] if counts[i]]


def wrong_traces(per_trace: Sequence[Row]) -> list[int]:
    """The most confident mistakes, those at L1 first. Each is of another pair of true and predicted class."""
    by_pair: dict[tuple[str, str], int] = {}
    for level in LEVELS:
        for i, row in _by_confidence(per_trace, level):
            if _first_wrong_level(row) == level:
                by_pair.setdefault((row[f"true_{level}"], row[level]), i)
    return list(by_pair.values())[:MOST_WRONG_TRACES]


def right_traces(per_trace: Sequence[Row]) -> list[int]:
    """The most confident right answers, each of another L1 class."""
    by_class: dict[str, int] = {}
    for i, row in _by_confidence(per_trace, "l2"):
        if row["true_l1"] and not _first_wrong_level(row):
            by_class.setdefault(row["l1"], i)
    return list(by_class.values())[:MOST_RIGHT_TRACES]


def _first_wrong_level(row: Row) -> str | None:
    return next((level for level in LEVELS if row[f"true_{level}"] not in ("", row[level])), None)


def _by_confidence(per_trace: Sequence[Row], level: str) -> Iterable[tuple[int, Row]]:
    return sorted(enumerate(per_trace), key=lambda pair: -pair[1][f"{level}_confidence"])
