"""The baselines. Each tries its candidates on the validation part, then refits the best on both parts.

They take the seed from our model's settings, and also how training steps are weighted and how often channels are lost.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from tracegen.benchmark.measures import Guess
from tracegen.evaluation.confusion import can_score, class_counts, macro_f1
from tracegen.labels.taxonomy import L2
from tracegen.networks.batches import condense
from tracegen.networks.features import NEIGHBOURS, columns_read, features_of, neighbours_of
from tracegen.system.resources import usable_cores
from tracegen.traces.binning import BINS
from tracegen.traces.labelling import CODE_L1, CODE_L2
from tracegen.traces.recording import Ints
from tracegen.traces.steps import Steps
from tracegen.training.crops import Crops, drop_channels
from tracegen.training.examples import Examples
from tracegen.training.settings import TrainSettings

Table = NDArray[np.floating]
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
_FLOOR = 1e-3
_LAGS = 2 ** np.arange(8)


def _summary(trace: Steps) -> Table:
    """Return a vector of each channel's mean, spread, median and extremes while busy, also as logarithms."""
    busy = trace[trace.weight > 0] if trace.weight.any() else trace
    values, weight = np.nan_to_num(busy.values), busy.weight + 1e-9
    mean = np.average(values, 1, weight)
    spread = np.sqrt(np.average((values - mean[:, None]) ** 2, 1, weight))
    plain = np.concatenate([mean, spread, values.min(1), np.median(values, 1), values.max(1)])
    return np.concatenate([plain, np.log(np.abs(plain) + _FLOOR), [len(busy) / len(trace)]])


def _row_features(values: Tensor, trace: Tensor, channel_set: str) -> Table:
    """[rows, features]: all that the network is given of each row, and the features of two rows on each side.

    The arguments are those of `features_of`. A missing value stays NaN.
    """
    around = neighbours_of(features_of(values, channel_set), trace).flatten(1)
    missing = values.isnan()[:, columns_read(channel_set)]
    return torch.cat([features_of(values, channel_set, trace), missing, around], 1).numpy()


def _step_features(trace: Steps, channel_set: str) -> Table:
    """[steps, features]: the `_row_features` of the row that each step is merged into."""
    values, ids, row = condense([trace])
    return _row_features(torch.from_numpy(values), torch.from_numpy(ids), channel_set)[row]


def _trace_features(trace: Steps, channel_set: str) -> Table:
    """Return the `_summary` with NaN for absent channels, their flags, and each derived feature's mean over time."""
    values, ids, row = condense([trace])
    features = features_of(torch.from_numpy(values), channel_set, torch.from_numpy(ids)).numpy()
    time = np.bincount(row, trace.weight + 1e-9)
    known = time @ ~np.isnan(features)
    absent, statistics = np.isnan(values).all(0), _summary(trace)
    statistics[:-1].reshape(-1, values.shape[1])[:, absent] = np.nan
    return np.concatenate([statistics, absent, time @ np.nan_to_num(features) / np.where(known > 0, known, np.nan)])


def _rhythm(trace: Steps, channel_set: str) -> Table:
    """Return a vector of statistics that ignores the channels: of busy and idle time, or of launches' durations."""
    weight = trace.weight.astype(float)
    busy = weight > weight.max() / 2
    starts = np.flatnonzero(np.diff(busy, prepend=~busy[0]))
    runs = np.diff(starts, append=len(busy))
    lengths = [runs[busy[starts] == state] for state in (True, False)]
    centred = weight - weight.mean()
    return np.array([
        *np.quantile(weight, [0, 0.1, 0.25, 0.5, 0.75, 0.9, 1]), weight.mean(), weight.std(),
        *(x for run in lengths for x in ((len(run), run.mean(), run.std(), run.max()) if len(run) else (0,) * 4)),
        *(centred[lag:] @ centred[:-lag] / (centred @ centred + 1e-9) for lag in _LAGS),
    ])  # fmt: skip


def _stored_series(trace: Steps) -> Table:
    """Return the trace as [channels, 512] with 0 in idle bins, as `tensor_input.npz` stores it."""
    return _stretched(np.nan_to_num(trace.values) * np.minimum(trace.weight, 1))


def _busy_series(trace: Steps) -> Table:
    """Return the logarithms of the busy steps alone, stretched to [channels, 512]."""
    values = trace.values[:, trace.weight > 0] if trace.weight.any() else trace.values
    return _stretched(np.log(np.abs(np.nan_to_num(values)) + _FLOOR))


def _stretched(values: Table) -> Table:
    return values[:, np.arange(BINS) * values.shape[1] // BINS].astype(np.float32)


def _fitted(estimator: Any, rows: Table, labels: Ints) -> Classify:
    known = labels >= 0
    if len(np.unique(labels[known])) < 2:
        return lambda rows: np.full(len(rows), labels.max(initial=-1))
    with warnings.catch_warnings(action="ignore"):  # slow convergence, or classes with one example
        return clone(estimator).fit(rows[known], labels[known]).predict


def _tuned(
    candidates: Sequence[Any], train: Labelled, val: Labelled, both: Labelled, level: int
) -> tuple[float, Classify]:
    """The best validation macro-F1, and that candidate after its refit on `both`. Without a score, the first."""
    scores = [0.0] * len(candidates)
    if can_score(np.bincount(val[1][val[1][:, level] >= 0, level])):
        answers = (_fitted(candidate, train[0], train[1][:, level])(val[0]) for candidate in candidates)
        scores = [float(macro_f1(class_counts(val[1][:, level], a, len(L2)))) for a in answers]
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
    rows = _row_features(batch.values, batch.trace, part.channel_set)[batch.row.numpy()]
    return rows, np.column_stack([CODE_L1, CODE_L2])[batch.codes.numpy()]


def _validation_steps(part: Examples, rng: np.random.Generator) -> Labelled:
    """The labelled steps, or a sample of them where they are too many."""
    share = _MOST_STEPS / max(sum((trace.l1 >= 0).sum() for trace in part.traces), 1)
    rows, labels = [], []
    for trace in part.traces:
        steps = (trace.l1 >= 0) & (rng.random(len(trace)) < share)
        rows.append(_step_features(trace, part.channel_set)[steps])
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
            rows = np.concatenate([_step_features(trace, train.channel_set) for trace in traces])
            cuts = np.cumsum(list(map(len, traces)))[:-1]
            return list(map(Guess, l1, l2, *(np.split(classify(rows), cuts) for classify in steps)))

        return predict

    return fit


def _majority(train: Examples, val: Examples, settings: TrainSettings) -> Predictor:
    def commonest(items: Sequence[Any]) -> list[int]:
        levels = (np.hstack([getattr(item, level) for item in items]) for level in ("l1", "l2"))
        return [int(np.bincount(labels[labels >= 0]).argmax()) if (labels >= 0).any() else -1 for labels in levels]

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

    return max(map(attempt, (_stored_series, _busy_series)), key=lambda pair: pair[0])[1]


BASELINES: dict[str, Trainer] = {
    "majority": _majority,
    "rhythm": _tabular(_trees, _rhythm, per_step=False),
    "logistic": _tabular(_logistic, _trace_features, per_step=True),
    "trees": _tabular(_trees, _trace_features, per_step=True),
    "minirocket": minirocket,
}
