"""What the benchmark measures, with 95% confidence intervals from a bootstrap that resamples whole groups of traces.

Each measure counts something per trace and scores the sum of the counts. So a slice, a fold and a resample of the
groups are all weighted sums of the same counts.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracegen.evaluation.confusion import accuracy, class_counts, macro_f1
from tracegen.labels.taxonomy import L1, L2
from tracegen.traces.recording import Floats, Ints
from tracegen.traces.steps import Steps
from tracegen.training.data import Examples

FOUND_SHARE = 0.01
"""A class is found in a trace if it is the answer for this share of the busy time."""
SEGMENT_OVERLAP = 0.5
RESAMPLES = 1000


class Guess(NamedTuple):
    """A model's predicted class indices, for a whole trace and for each of its steps. -1 means no prediction."""

    l1: int
    l2: int
    step_l1: Ints
    step_l2: Ints

    @classmethod
    def throughout(cls, l1: int, l2: int, steps: int) -> "Guess":
        """Make a guess that gives the trace's classes to each of its `steps` steps too."""
        return cls(l1, l2, np.full(steps, l1), np.full(steps, l2))


class Tally(NamedTuple):
    """One measure's counts for each test trace, and the function that turns summed counts into a score."""

    counts: Floats
    """[traces, 3, classes]: for each class, the correct predictions, all predictions, and the true items."""
    score: Callable[[Floats], Floats]
    """Takes summed counts [..., 3, classes], and returns NaN where nothing was counted."""


def _segments(labels: Ints) -> tuple[Ints, Ints]:
    """The class of each run of equal labels, and the run of each step."""
    first = np.diff(labels, prepend=-2) != 0
    return labels[first], first.cumsum() - 1


def segment_counts(truth: Ints, answer: Ints) -> Floats:
    """Return [3, 1]: the numbers of matched, predicted and true segments. A segment is a run of one class.

    Two segments match if they have the same class and their intersection is at least half of their union.
    """
    (true_classes, true_run), (classes, run) = _segments(truth), _segments(answer)
    pairs, overlap = np.unique((true_run * len(run) + run)[truth == answer], return_counts=True)
    union = np.bincount(true_run)[pairs // max(len(run), 1)] + np.bincount(run)[pairs % max(len(run), 1)] - overlap
    return np.array([[np.sum(overlap >= SEGMENT_OVERLAP * union)], [len(classes)], [len(true_classes)]], float)


def edit_counts(truth: Ints, answer: Ints) -> Floats:
    """Return counts [3, 1] whose `accuracy` is the trace's edit score.

    That is 1 - d / n, where d is the Levenshtein distance between the true and the predicted sequence of segments, and
    n is the length of the longer sequence.
    """
    wanted, given = _segments(truth)[0], _segments(answer)[0]
    if not len(wanted):
        return np.zeros((3, 1))
    row = places = np.arange(len(given) + 1)
    for done, label in enumerate(wanted, 1):
        row = np.concatenate([[done], np.minimum(row[1:] + 1, row[:-1] + (given != label))])
        row = np.minimum.accumulate(row - places) + places
    return np.array([[1 - row[-1] / max(len(wanted), len(given))], [1], [1]])


def set_counts(listed: Sequence[str], trace: Steps, guess: Guess) -> Floats:
    """Return [3, 1]: how many L2 classes were both found and `listed`, how many were found, and how many listed.

    A class is found if it is predicted for more than `FOUND_SHARE` of the trace's busy time. A trace that lists no
    class counts for nothing.
    """
    time = np.bincount(guess.step_l2 + 1, trace.weight, len(L2) + 1)[1:]
    found, truth = time > FOUND_SHARE * trace.weight.sum(), np.isin(L2, listed)
    return np.array([[(found & truth).sum()], [found.sum()], [truth.sum()]], float) * truth.any()


def tallies(test: Examples, guesses: Sequence[Guess]) -> Iterator[tuple[str, Tally]]:
    """Yield the name and tally of every measure, given one guess per test trace.

    Unlabelled steps are removed first, so they do not split a segment.
    """
    for level, classes in (("l1", len(L1)), ("l2", len(L2))):
        wholes, steps = [], []
        for trace, guess in zip(test.traces, guesses, strict=True):
            wholes.append((np.array([getattr(trace.label, level)]), np.array([getattr(guess, level)])))
            truth = getattr(trace, level)
            steps.append((truth[truth >= 0], getattr(guess, f"step_{level}")[truth >= 0]))
        for unit, pairs in (("trace", wholes), ("step", steps)):
            counts = np.array([class_counts(truth, answer, classes) for truth, answer in pairs], float)
            yield f"{unit}.{level}.accuracy", Tally(counts, accuracy)
            yield f"{unit}.{level}.macro_f1", Tally(counts, macro_f1)
        yield f"segment.{level}.f1", Tally(np.array([segment_counts(*pair) for pair in steps]), macro_f1)
        yield f"segment.{level}.edit", Tally(np.array([edit_counts(*pair) for pair in steps]), accuracy)
    sets = [set_counts(e.l2_labels, t, g) for e, t, g in zip(test.entries, test.traces, guesses, strict=True)]
    yield "set.l2.f1", Tally(np.array(sets), macro_f1)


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

    by_model = {model: {name: mean(model, name) for name in measures} for model, measures in folds[0].by_model.items()}
    return Scores(by_model, sum(fold.n_traces for fold in folds), sum(fold.n_groups for fold in folds))


def summarise(scores: Scores, ours: str) -> dict[str, Any]:
    """Return each model's scores and intervals as JSON values, for one slice of `benchmark.json`.

    `margin` holds, for each measure, how far the model called `ours` is ahead of the best other model.
    """
    models = {
        model: {measure: _interval(values, scores.n_groups) for measure, values in measures.items()}
        for model, measures in scores.by_model.items()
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
