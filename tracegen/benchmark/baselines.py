"""The baselines. Each tries its candidates on the validation part, then refits the best on both parts.

They take the seed from our model's settings, and also how training steps are weighted and how often channels are lost.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tracegen.benchmark import summaries
from tracegen.benchmark.measures import Guess, class_counts
from tracegen.benchmark.summaries import Table
from tracegen.evaluation.confusion import macro_f1
from tracegen.labels.taxonomy import L2
from tracegen.networks.features import NEIGHBOURS
from tracegen.system.resources import usable_cores
from tracegen.traces.labelling import CODE_L1, CODE_L2
from tracegen.traces.recording import Ints
from tracegen.traces.steps import Steps
from tracegen.training.crops import Crops, drop_channels
from tracegen.training.examples import Examples
from tracegen.training.settings import TrainSettings

Predictor = Callable[[Sequence[Steps]], list[Guess]]
"""Takes traces whose labels have been removed, and returns a guess for each."""
Trainer = Callable[[Examples, Examples, TrainSettings], Predictor]
"""Every model in a benchmark is one. It takes the training traces, then the validation traces."""
Classify = Callable[[Table], Ints]
Labelled = tuple[Table, Ints]
"""Rows, and their [L1, L2] classes."""
Describe = Callable[[Steps, str], Table]
"""Gives the features of a trace that has this channel set."""

_MOST_STEPS, _DRAWS_PER_ROW = 30_000, 4
_WEIGHTINGS = (None, "balanced")


def _fitted(estimator: Any, rows: Table, labels: Ints) -> Classify:
    known = labels >= 0
    if len(np.unique(labels[known])) < 2:
        return lambda rows: np.full(len(rows), labels.max(initial=-1))
    with warnings.catch_warnings(action="ignore"):  # slow convergence, or classes with one example
        return clone(estimator).fit(rows[known], labels[known]).predict


def _tuned(
    candidates: Sequence[Any], train: Labelled, val: Labelled, both: Labelled, level: int
) -> tuple[float, Classify]:
    """The best validation macro-F1, and that candidate after its refit on `both`."""
    scores = [0.0] * len(candidates)
    if len(val[0]):
        answers = (_fitted(candidate, train[0], train[1][:, level])(val[0]) for candidate in candidates)
        scores = [float(np.nan_to_num(macro_f1(class_counts(val[1][:, level], a, len(L2))))) for a in answers]
    return max(scores), _fitted(candidates[int(np.argmax(scores))], both[0], both[1][:, level])


def _trace_rows(
    train: Examples, val: Examples, table: Callable[[Sequence[Steps]], Table], settings: TrainSettings
) -> tuple[Labelled, Labelled, Labelled]:
    """The rows to train on, to validate on, and to refit on. Some traces train a second time, with channels lost."""
    rng = np.random.default_rng(settings.seed)

    def copy(trace: Steps) -> Steps:
        lost = drop_channels(torch.zeros(1, len(trace.values)), np.zeros(1, np.int64), 1, rng).isnan().numpy()
        return replace(trace, values=np.where(lost.T, np.float32("nan"), trace.values))

    traces = [*train.traces, *val.traces]
    copied = np.flatnonzero(rng.random(len(traces)) < settings.fit.drop_channels)
    origin = np.concatenate([np.arange(len(traces)), copied])
    rows, labels = table([*traces, *(copy(traces[i]) for i in copied)]), np.array([traces[i].label for i in origin])
    first, second = origin < len(train.traces), slice(len(train.traces), len(traces))
    return (rows[first], labels[first]), (rows[second], labels[second]), (rows, labels)


def _training_steps(part: Examples, settings: TrainSettings, rng: np.random.Generator) -> Labelled:
    """Steps that are weighted, and lose channels, as in our model's training. Varying them too makes trees worse."""
    crops = Crops(part, replace(settings, fit=replace(settings.fit, reach=NEIGHBOURS, vary=0)))
    batch = crops.centred(min(_DRAWS_PER_ROW * len(crops.values), _MOST_STEPS), rng)
    rows = summaries.row_features(batch.values, batch.trace, part.channel_set)[batch.row.numpy()]
    return rows, np.column_stack([CODE_L1, CODE_L2])[batch.codes.numpy()]


def _validation_steps(part: Examples, rng: np.random.Generator) -> Labelled:
    """The labelled steps, or a sample of them where they are too many."""
    share = _MOST_STEPS / max(sum((trace.l1 >= 0).sum() for trace in part.traces), 1)
    rows, labels = [], []
    for trace in part.traces:
        steps = (trace.l1 >= 0) & (rng.random(len(trace)) < share)
        rows.append(summaries.step_features(trace, part.channel_set)[steps])
        labels.append(np.column_stack([trace.l1, trace.l2])[steps])
    return np.concatenate(rows), np.concatenate(labels)


def _tabular(candidates: Callable[[int], Sequence[Any]], of_trace: Describe, per_step: bool) -> Trainer:
    """A classifier per level for traces, and with `per_step` one for steps. Without it, steps take their trace's."""

    def fit(train: Examples, val: Examples, settings: TrainSettings) -> Predictor:
        def table(traces: Sequence[Steps]) -> Table:
            return np.array([of_trace(trace, train.channel_set) for trace in traces])

        def per_level(*parts: Labelled) -> list[Classify]:
            return [_tuned(candidates(settings.seed), parts[0], parts[1], parts[2], level)[1] for level in (0, 1)]

        rng, steps = np.random.default_rng(settings.seed), []
        wholes = per_level(*_trace_rows(train, val, table, settings))
        if per_step:
            first, both = (_training_steps(part, settings, rng) for part in (train, train + val))
            steps = per_level(first, _validation_steps(val, rng), both)

        def predict(traces: Sequence[Steps]) -> list[Guess]:
            rows = table(traces)
            l1, l2 = (classify(rows) for classify in wholes)
            if not per_step:
                return list(map(Guess.throughout, l1, l2, map(len, traces)))
            rows = np.concatenate([summaries.step_features(trace, train.channel_set) for trace in traces])
            cuts = np.cumsum(list(map(len, traces)))[:-1]
            return list(map(Guess, l1, l2, *(np.split(classify(rows), cuts) for classify in steps)))

        return predict

    return fit


def _majority(train: Examples, val: Examples, settings: TrainSettings) -> Predictor:
    def commonest(items: Sequence[Any]) -> list[int]:
        levels = (np.hstack([getattr(item, level) for item in items]) for level in ("l1", "l2"))
        return [int(np.bincount(own[own >= 0]).argmax()) if (own >= 0).any() else -1 for own in levels]

    known = (train + val).traces
    (l1, l2), steps = commonest([trace.label for trace in known]), commonest(known)
    return lambda traces: [Guess(l1, l2, *(np.full(len(trace), answer) for answer in steps)) for trace in traces]


def _trees(seed: int) -> list[Any]:
    return [
        ExtraTreesClassifier(100, max_features=share, class_weight=weighting, n_jobs=-1, random_state=seed)
        for share in ("sqrt", 0.33)
        for weighting in _WEIGHTINGS
    ]


def _logistic(seed: int) -> list[Any]:
    prepared = SimpleImputer(keep_empty_features=True), StandardScaler()
    return [
        make_pipeline(*prepared, LogisticRegression(C=c, class_weight=weighting, max_iter=200))
        for c in (0.1, 1, 10)
        for weighting in _WEIGHTINGS
    ]


def minirocket(train: Examples, val: Examples, settings: TrainSettings) -> Predictor:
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
                features = rocket.transform(stacked(traces))
            return np.hstack([features, [np.isnan(trace.values).all(1) for trace in traces]])

        with warnings.catch_warnings(action="ignore"):
            rocket = MiniRocket(n_jobs=usable_cores(), random_state=settings.seed).fit(stacked(train.traces))
        parts = _trace_rows(train, val, transformed, settings)
        scores, levels = zip(*(_tuned(ridges, *parts, level) for level in (0, 1)), strict=True)

        def predict(traces: Sequence[Steps]) -> list[Guess]:
            rows = transformed(traces)
            return list(map(Guess.throughout, levels[0](rows), levels[1](rows), map(len, traces)))

        return sum(scores), predict

    return max(map(attempt, (summaries.stored_series, summaries.busy_series)), key=lambda pair: pair[0])[1]


BASELINES: dict[str, Trainer] = {
    "majority": _majority,
    "rhythm": _tabular(_trees, lambda trace, channel_set: summaries.rhythm(trace), per_step=False),
    "logistic": _tabular(_logistic, summaries.trace_features, per_step=True),
    "trees": _tabular(_trees, summaries.trace_features, per_step=True),
    "minirocket": minirocket,
}
