"""Scores from confusion matrices. Rows are the truth, columns the prediction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tracegen.traces.recording import Floats, Ints


def can_score(support: ArrayLike) -> bool:
    """Whether a truth with these items per class gets a score. With one class, a constant answer would be perfect."""
    return bool(np.count_nonzero(support) > 1)


def class_counts(truth: Ints, answer: Ints, classes: int) -> Floats:
    """Return [3, classes]: each class's correct predictions, all its predictions, and its true items.

    Items whose truth is -1 are left out. A prediction of -1 counts as wrong.
    """
    truth, answer = truth[truth >= 0], answer[truth >= 0]
    return np.array([np.bincount(x, minlength=classes) for x in (truth[truth == answer], answer[answer >= 0], truth)])


def share(part: Floats, whole: Floats) -> Floats:
    """Return `part / whole`, or NaN where `whole` is 0."""
    return part / np.where(whole > 0, whole, np.nan)


def accuracy(counts: Floats) -> Floats:
    """Return the share of the true items that were predicted correctly, from counts [..., 3, classes]."""
    return share(counts[..., 0, :].sum(-1), counts[..., 2, :].sum(-1))


def _f1_per_class(counts: Floats) -> Floats:
    hits, answers, truths = np.moveaxis(counts, -2, 0)
    return 2 * hits / np.where(answers + truths > 0, answers + truths, 1)


def macro_f1(counts: Floats) -> Floats:
    """Return the mean F1 of the classes that occur in the truth, or NaN where none does.

    `counts` is [..., 3, classes]: each class's correct predictions, all its predictions, and its true items.
    The result has the shape of the leading axes.
    """
    return share(_f1_per_class(counts).sum(-1), (counts[..., 2, :] > 0).sum(-1))


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix and its scores. `counts[i, j]` is how many items of class `i` were predicted as `j`."""

    counts: Ints

    def __repr__(self) -> str:
        scores = f", accuracy {self.accuracy:.3f}, macro-F1 {self.macro_f1:.3f}" if can_score(self.support) else ""
        return f"<Confusion: {len(self.counts)} classes, {self.counts.sum():,} items{scores}>"

    @classmethod
    def of(cls, truth: NDArray[np.integer], predicted: NDArray[np.integer], classes: int) -> "Confusion":
        """Count pairs of class indices into a [classes, classes] matrix. Items whose truth is -1 are left out."""
        known = truth >= 0
        cells = truth[known].astype(np.int64) * classes + predicted[known]
        return cls(np.bincount(cells, minlength=classes**2).reshape(classes, classes))

    @property
    def support(self) -> Ints:
        """For each class, the number of items that truly belong to it."""
        return self.counts.sum(1)

    @property
    def _class_counts(self) -> Floats:
        return np.array([self.counts.diagonal(), self.counts.sum(0), self.support], float)

    @property
    def recall(self) -> Floats:
        """For each class, the share of its items that were predicted as it; 0 for a class without items."""
        return self.counts.diagonal() / np.maximum(self.support, 1)

    @property
    def precision(self) -> Floats:
        """For each class, the share of its predictions that were right; 0 for a class that was never predicted."""
        return self.counts.diagonal() / np.maximum(self.counts.sum(0), 1)

    @property
    def f1(self) -> Floats:
        """For each class, the harmonic mean of precision and recall; 0 for a class without a right prediction."""
        return _f1_per_class(self._class_counts)

    @property
    def accuracy(self) -> float | None:
        """The share of all items that were predicted correctly, or None if the truth has fewer than two classes."""
        return float(accuracy(self._class_counts)) if can_score(self.support) else None

    @property
    def macro_f1(self) -> float | None:
        """The mean F1 of the classes that occur in the truth, or None if those are fewer than two."""
        return float(macro_f1(self._class_counts)) if can_score(self.support) else None
