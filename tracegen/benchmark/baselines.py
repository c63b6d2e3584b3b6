"""The baselines. Each tries its candidates on the validation part, then refits the best on both parts."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tracegen.benchmark import summaries
from tracegen.benchmark.contender import Guess, Predictor, Trainer
from tracegen.benchmark.measures import class_counts
from tracegen.benchmark.summaries import Table
from tracegen.evaluation.confusion import macro_f1
from tracegen.labels.taxonomy import L2
from tracegen.resources import usable_cores
from tracegen.traces.recording import Ints
from tracegen.traces.steps import Steps
from tracegen.training.examples import Examples

Classify = Callable[[Table], Ints]
Labelled = tuple[Table, Ints]
"""Rows, and their [L1, L2] classes."""

_MOST_STEPS = 40_000
_WEIGHTINGS = (None, "balanced")


def _fitted(estimator: Any, rows: Table, labels: Ints) -> Classify:
    known = labels >= 0
    if len(np.unique(labels[known])) < 2:
        return lambda rows: np.full(len(rows), labels.max(initial=-1))
    with warnings.catch_warnings(action="ignore"):  # slow convergence, or classes with one example
        return clone(estimator).fit(rows[known], labels[known]).predict


def _tuned(candidates: Sequence[Any], train: Labelled, val: Labelled, level: int) -> tuple[float, Classify]:
    """The best validation macro-F1, and that candidate after its refit."""
    scores = [0.0] * len(candidates)
    if len(val[0]):
        answers = (_fitted(candidate, train[0], train[1][:, level])(val[0]) for candidate in candidates)
        scores = [float(np.nan_to_num(macro_f1(class_counts(val[1][:, level], a, len(L2))))) for a in answers]
    rows, labels = (np.concatenate(pair) for pair in zip(train, val, strict=True))
    return max(scores), _fitted(candidates[int(np.argmax(scores))], rows, labels[:, level])


def _trace_labels(part: Examples) -> Ints:
    return np.array([trace.label for trace in part.traces])


def _step_rows(part: Examples, describe: Callable[[Steps], Table], rng: np.random.Generator) -> Labelled:
    """The labelled steps. Where they are too many, each trace gives an equal sample."""
    total = sum((trace.l1 >= 0).sum() for trace in part.traces)
    quota = total if total <= _MOST_STEPS else max(_MOST_STEPS // 2 // len(part.traces), 1)
    rows, labels = [], []
    for trace in part.traces:
        steps = rng.permutation(np.flatnonzero(trace.l1 >= 0))[:quota]
        rows.append(describe(trace)[steps])
        labels.append(np.column_stack([trace.l1, trace.l2])[steps])
    return np.concatenate(rows), np.concatenate(labels)


def _tabular(
    candidates: Callable[[int], Sequence[Any]],
    of_trace: Callable[[Steps], Table],
    of_steps: Callable[[Steps], Table] | None = None,
) -> Trainer:
    """A classifier per level for traces, and one for steps. Without those, steps take their trace's answer."""

    def table(traces: Iterable[Steps]) -> Table:
        return np.array([of_trace(trace) for trace in traces])

    def fit(train: Examples, val: Examples, seed: int) -> Predictor:
        def per_level(first: Labelled, second: Labelled) -> list[Classify]:
            return [_tuned(candidates(seed), first, second, level)[1] for level in (0, 1)]

        rng = np.random.default_rng(seed)
        wholes = per_level(*((table(part.traces), _trace_labels(part)) for part in (train, val)))
        steps = per_level(*(_step_rows(part, of_steps, rng) for part in (train, val))) if of_steps else []

        def predict(traces: Sequence[Steps]) -> list[Guess]:
            rows = table(traces)
            l1, l2 = (classify(rows) for classify in wholes)
            if not of_steps:
                return list(map(Guess.throughout, l1, l2, map(len, traces)))
            rows, cuts = np.concatenate([of_steps(trace) for trace in traces]), np.cumsum(list(map(len, traces)))
            return list(map(Guess, l1, l2, *(np.split(classify(rows), cuts[:-1]) for classify in steps)))

        return predict

    return fit


def _trees(seed: int) -> list[Any]:
    return [
        ExtraTreesClassifier(100, max_features=share, class_weight=weighting, n_jobs=-1, random_state=seed)
        for share in ("sqrt", 0.33)
        for weighting in _WEIGHTINGS
    ]


def _logistic(seed: int) -> list[Any]:
    return [
        make_pipeline(StandardScaler(), LogisticRegression(C=c, class_weight=weighting, max_iter=200))
        for c in (0.1, 1, 10)
        for weighting in _WEIGHTINGS
    ]


def minirocket(train: Examples, val: Examples, seed: int) -> Predictor:
    """aeon's transform with its 10,000 kernels, and a ridge classifier. The form of its input is tuned too."""
    from aeon.transformations.collection.convolution_based import MiniRocket

    ridges = [
        make_pipeline(StandardScaler(with_mean=False), RidgeClassifier(alpha, class_weight=weighting))
        for alpha in (1, 30, 1000, 30_000)
        for weighting in _WEIGHTINGS
    ]

    def attempt(series: Callable[[Steps], Table]) -> tuple[float, Predictor]:
        def stacked(traces: Sequence[Steps]) -> Table:
            return np.array([series(trace) for trace in traces])

        def transformed(traces: Sequence[Steps]) -> Table:
            with warnings.catch_warnings(action="ignore"):  # about constant channels
                return rocket.transform(stacked(traces))

        with warnings.catch_warnings(action="ignore"):
            rocket = MiniRocket(n_jobs=usable_cores(), random_state=seed).fit(stacked(train.traces))
        first, second = ((transformed(part.traces), _trace_labels(part)) for part in (train, val))
        scores, levels = zip(*(_tuned(ridges, first, second, level) for level in (0, 1)), strict=True)

        def predict(traces: Sequence[Steps]) -> list[Guess]:
            rows = transformed(traces)
            return list(map(Guess.throughout, levels[0](rows), levels[1](rows), map(len, traces)))

        return sum(scores), predict

    return max(map(attempt, (summaries.stored_series, summaries.busy_series)), key=lambda pair: pair[0])[1]


BASELINES: dict[str, Trainer] = {
    "majority": _tabular(lambda seed: [DummyClassifier()], lambda t: np.zeros(1), lambda t: np.zeros((len(t), 1))),
    "rhythm": _tabular(_trees, summaries.rhythm),
    "logistic": _tabular(_logistic, summaries.summary, summaries.neighbourhoods),
    "trees": _tabular(_trees, summaries.summary, summaries.neighbourhoods),
    "minirocket": minirocket,
}
