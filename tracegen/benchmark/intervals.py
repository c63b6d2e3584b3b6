"""Scores with 95% confidence intervals, from a bootstrap that resamples whole groups of traces."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracegen.benchmark.measures import Tally
from tracegen.traces.recording import Floats

RESAMPLES = 1000

Runs = Sequence[Mapping[str, Tally]]
"""A model's tallies by measure, once for each seed."""


class Scores(NamedTuple):
    """For each model and measure, an array [seeds, 1 + resamples]: the score itself, then that of each resample."""

    by_model: dict[str, dict[str, Floats]]
    n_traces: int
    n_groups: int


def _draws(count: int) -> Floats:
    """How often each item is drawn. All models get the same draws, so their differences are paired."""
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return np.vstack([np.ones(count), drawn])


def resampled(models: Mapping[str, Runs], groups: Sequence[str], chosen: NDArray[np.bool_]) -> Scores:
    """Score every model on the traces marked in `chosen`, and on `RESAMPLES` bootstrap samples of their groups.

    `groups` and `chosen` have one entry per test trace.
    """
    names, group_of = np.unique(np.array(groups)[chosen], return_inverse=True)
    draws = _draws(len(names))

    def score(tally: Tally) -> Floats:
        per_group = np.zeros((len(names), *tally.counts.shape[1:]))
        np.add.at(per_group, group_of, tally.counts[chosen])
        return tally.score(np.tensordot(draws, per_group, 1).astype(float))

    by_model = {
        model: {measure: np.array([score(run[measure]) for run in runs]) for measure in runs[0]}
        for model, runs in models.items()
    }
    return Scores(by_model, int(chosen.sum()), len(names))


def mean_of(folds: Sequence[Scores]) -> Scores:
    """Average the scores of the folds. The bootstrap then resamples folds instead of groups."""
    draws = _draws(len(folds)).T

    def mean(model: str, measure: str) -> Floats:
        scores = np.column_stack([fold.by_model[model][measure][:, 0] for fold in folds])
        counted = np.isfinite(scores) @ draws
        return np.nan_to_num(scores) @ draws / np.where(counted > 0, counted, np.nan)

    by_model = {model: {name: mean(model, name) for name in own} for model, own in folds[0].by_model.items()}
    return Scores(by_model, sum(fold.n_traces for fold in folds), sum(fold.n_groups for fold in folds))


def summarise(scores: Scores, ours: str) -> dict[str, Any]:
    """Return each model's scores and intervals as JSON values, for one slice of `benchmark.json`.

    `margin` holds, for each measure, how far the model called `ours` is ahead of the best other model.
    """
    models = {
        model: {measure: _interval(values, scores.n_groups) for measure, values in own.items()}
        for model, own in scores.by_model.items()
    }
    margin = {}
    rivals = [model for model in models if model != ours]
    for measure, values in scores.by_model.get(ours, {}).items():
        if rivals and models[ours][measure]:
            best = max(rivals, key=lambda model: scores.by_model[model][measure][:, 0].mean())
            lead = _interval(values - scores.by_model[best][measure].mean(0), scores.n_groups)
            margin[measure] = {"over": best, **(lead or {})}
    return {"n_traces": scores.n_traces, "n_groups": scores.n_groups, "models": models, "margin": margin}


def _interval(values: Floats, groups: int) -> dict[str, Any] | None:
    """The mean over seeds, with its 95% interval if there are groups to resample."""
    mean = values.mean(0)
    if np.isnan(mean[0]):
        return None
    with warnings.catch_warnings(action="ignore"):
        low, high = np.nanquantile(mean[1:], [0.025, 0.975]).tolist() if groups > 1 else (None, None)
    return {"value": float(mean[0]), "low": low, "high": high, "seeds": values[:, 0].tolist()}
