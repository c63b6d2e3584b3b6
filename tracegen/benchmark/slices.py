"""The models' scores on a slice of the test traces, with their intervals and what they rest on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracegen.benchmark.measures import truth_of
from tracegen.evaluation.basis import basis_of
from tracegen.evaluation.bootstrap import Estimate, Tally, resampled, resampled_sums
from tracegen.evaluation.confusion import share
from tracegen.labels.taxonomy import LEVELS
from tracegen.traces.recording import Floats
from tracegen.training.examples import Examples

Runs = Sequence[Mapping[str, Tally]]
"""A model's tallies by measure, once for each seed."""


class Scores(NamedTuple):
    """For each model and measure, an array [seeds, 1 + resamples]: the score itself, then that of each resample."""

    by_model: dict[str, dict[str, Floats]]
    basis: dict[str, dict[str, Any]]
    """What the scores rest on, by the `truth_of` their measure."""
    n_traces: int
    n_groups: int
    leaks: bool


def trained_classes(training: Examples) -> dict[str, NDArray[np.bool_]]:
    """Return, by the `truth_of` a measure, whether each class occurs in these traces."""
    found = {"set.l2": np.isin(LEVELS["l2"], [name for entry in training.entries for name in entry.l2_labels])}
    for unit, items in (("trace", [trace.label for trace in training.traces]), ("step", training.traces)):
        for level, names in LEVELS.items():
            found[f"{unit}.{level}"] = np.isin(range(len(names)), np.hstack([getattr(x, level) for x in items]))
    return found


@dataclass(frozen=True)
class Tested:
    """The tallies of every model on the same test traces."""

    models: Mapping[str, Runs]
    groups: NDArray[np.str_]
    """Each test trace's group."""
    trained: Mapping[str, NDArray[np.bool_]]
    """The `trained_classes`."""
    leaks: bool = False

    def pooled(self, chosen: NDArray[np.bool_] | None = None) -> Scores:
        """Score every model on the marked traces, or on all, and on bootstrap samples of their groups."""
        chosen = np.ones(len(self.groups), bool) if chosen is None else chosen
        groups = self.groups[chosen]
        by_model = {
            model: {name: np.array([resampled(run[name].only(chosen), groups) for run in runs]) for name in runs[0]}
            for model, runs in self.models.items()
        }
        basis = {truth: self._basis(truth, chosen) for truth in self._supports}
        return Scores(by_model, basis, len(groups), len(set(groups)), self.leaks)

    def mean_of(self, folds: Sequence[tuple[NDArray[np.bool_], Scores]]) -> Scores:
        """Average the folds that have a score. Each is its traces and its scores. The bootstrap resamples folds."""

        def mean(model: str, measure: str) -> Floats:
            by_seed = np.column_stack([fold.by_model[model][measure][:, 0] for _, fold in folds])
            sums = [np.column_stack([scores, np.ones(len(folds))])[np.isfinite(scores)] for scores in by_seed]
            return np.array([resampled_sums(rows, lambda total: share(total[..., 0], total[..., 1])) for rows in sums])

        basis = {}
        for truth in self._supports:
            scored = [chosen for chosen, fold in folds if not fold.basis[truth]["no_score"]]
            basis[truth] = self._basis(truth, np.sum(scored or [chosen for chosen, _ in folds], 0) > 0)
            basis[truth]["n_folds"] = len(scored)
            if not scored and not basis[truth]["no_score"]:
                basis[truth]["no_score"] = "no fold has two classes in its truth"
        by_model = {model: {name: mean(model, name) for name in runs[0]} for model, runs in self.models.items()}
        return Scores(by_model, basis, len(self.groups), len(set(self.groups)), self.leaks)

    @property
    def _supports(self) -> dict[str, Floats]:
        return {truth_of(measure): tally.support for measure, tally in next(iter(self.models.values()))[0].items()}

    def _basis(self, truth: str, chosen: NDArray[np.bool_]) -> dict[str, Any]:
        level = truth.partition(".")[2]
        return basis_of(level, self._supports[truth][chosen], self.groups[chosen], self.trained[truth])


def summarise(scores: Scores, ours: str) -> dict[str, Any]:
    """Return each model's scores and intervals as JSON values, for one slice of `benchmark.json`.

    `margin` holds, for each measure, how far the model called `ours` is ahead of the best other model.
    """
    models = {
        model: {measure: _mean_over_seeds(values) for measure, values in measures.items()}
        for model, measures in scores.by_model.items()
    }
    margin = {}
    rivals = [model for model in models if model != ours]
    for measure, values in scores.by_model.get(ours, {}).items():
        if rivals and models[ours][measure]:
            best = max(rivals, key=lambda model: scores.by_model[model][measure][:, 0].mean())
            margin[measure] = {
                "over": best,
                **(_mean_over_seeds(values - scores.by_model[best][measure].mean(0)) or {}),
            }
    sizes = {"n_traces": scores.n_traces, "n_groups": scores.n_groups}
    return {**sizes, "leaks": scores.leaks, "basis": scores.basis, "models": models, "margin": margin}


def _mean_over_seeds(values: Floats) -> dict[str, Any] | None:
    estimate = Estimate.of(values.mean(0))
    return None if estimate.value is None else {**estimate._asdict(), "seeds": values[:, 0].tolist()}
