"""What the benchmark counts in each test trace."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracegen.evaluation.bootstrap import Tally
from tracegen.evaluation.confusion import accuracy, class_counts, macro_f1
from tracegen.labels.taxonomy import L1, L2
from tracegen.traces.recording import Floats, Ints
from tracegen.traces.steps import Steps
from tracegen.training.examples import Examples

FOUND_SHARE = 0.01
"""A class is found in a trace if it is the answer for this share of the busy time."""
SEGMENT_OVERLAP = 0.5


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
            support = counts[:, 2]
            yield f"{unit}.{level}.accuracy", Tally(counts, accuracy, support)
            yield f"{unit}.{level}.macro_f1", Tally(counts, macro_f1, support)
        yield f"segment.{level}.f1", Tally(np.array([segment_counts(*pair) for pair in steps]), macro_f1, support)
        yield f"segment.{level}.edit", Tally(np.array([edit_counts(*pair) for pair in steps]), accuracy, support)
    sets = [set_counts(e.l2_labels, t, g) for e, t, g in zip(test.entries, test.traces, guesses, strict=True)]
    yield (
        "set.l2.f1",
        Tally(np.array(sets), macro_f1, np.array([np.isin(L2, e.l2_labels) for e in test.entries], float)),
    )


def truth_of(measure: str) -> str:
    """Return the labels that a measure is scored against: `trace.l1`, `step.l2`, `set.l2` and so on."""
    return measure.rpartition(".")[0].replace("segment", "step")
