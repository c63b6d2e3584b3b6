"""A model's answers beside the truth, and their scores. Every item weighs the same."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tracegen.evaluation.basis import basis_of
from tracegen.evaluation.bootstrap import Estimate, Tally, resampled
from tracegen.evaluation.confusion import Confusion, accuracy, class_counts, macro_f1, share
from tracegen.labels.taxonomy import LEVELS
from tracegen.networks.calibration import beside_truth
from tracegen.networks.predictions import Prediction
from tracegen.traces.recording import Floats, Ints
from tracegen.traces.steps import Steps

_CONFIDENCE_BINS = 15


@dataclass(frozen=True)
class Items:
    """Whole traces or their steps, with the true and the predicted class of each at one level."""

    level: str
    truth: Ints
    """-1 for an item that is not scored."""
    answer: Ints
    confidence: Floats
    trace: Ints
    """Each item's index into `groups`."""
    groups: Sequence[str]
    """Each trace's group."""

    @classmethod
    def of(cls, key: str, traces: Sequence[Steps], predictions: Sequence[Prediction], groups: Sequence[str]) -> "Items":
        """Collect the items for the `key` `trace.l1`, `trace.l2`, `step.l1` or `step.l2`."""
        return cls(key.partition(".")[2], *beside_truth(key, traces, predictions), groups)

    def only(self, chosen: NDArray[np.bool_]) -> "Items":
        """Return a copy in which only the marked items are scored."""
        return replace(self, truth=np.where(chosen, self.truth, -1))

    def always(self, answer: int) -> "Items":
        """Return the items as a baseline answers them that knows only this class."""
        return replace(self, answer=np.full_like(self.answer, answer))

    def confusion(self) -> Confusion:
        """Count the pairs of true and predicted classes."""
        return Confusion.of(self.truth, self.answer, len(LEVELS[self.level]))

    @cached_property
    def _counts(self) -> Floats:
        """The `class_counts` of each trace."""
        classes = len(LEVELS[self.level])
        first = self.trace * classes
        truth = np.where(self.truth >= 0, first + self.truth, -1)
        counts = class_counts(truth, first + self.answer, len(self.groups) * classes)
        return counts.reshape(3, -1, classes).swapaxes(0, 1)

    def basis(self, trained: ArrayLike) -> dict[str, Any]:
        """Return what the scores rest on. `trained` has the training items of each class."""
        return basis_of(self.level, self._counts[:, 2], self.groups, trained)

    def scores(self) -> dict[str, float | None]:
        """Return `accuracy` and `macro_f1`, each with its interval."""
        return self._scored("accuracy", self._counts, accuracy) | self._scored("macro_f1", self._counts, macro_f1)

    def calibration_error(self) -> dict[str, float | None]:
        """Return the expected `calibration_error`, with its interval."""
        cell = np.minimum((self.confidence * _CONFIDENCE_BINS).astype(int), _CONFIDENCE_BINS - 1)
        counts = self._sums([self.confidence - (self.answer == self.truth), True], cell, _CONFIDENCE_BINS)
        return self._scored("calibration_error", counts, _first_over_last)

    def sure_scores(self, sure: NDArray[np.bool_], *, pooled: bool = True, suffix: str = "") -> dict[str, float | None]:
        """Return the share of the items that are marked `sure`, and their accuracy, each with its interval.

        Unless `pooled`, every group weighs the same. The names `sure_share` and `sure_accuracy` end in `suffix`.
        """
        counts = self._sums([sure & (self.answer == self.truth), sure, True])
        if not pooled:
            group = np.unique(self.groups, return_inverse=True)[1]
            counts = counts / np.maximum(np.bincount(group, counts[:, 2, 0]), 1)[group, None, None]
        shares = self._scored(f"sure_share{suffix}", counts[:, 1:], _first_over_last)
        return shares | self._scored(f"sure_accuracy{suffix}", counts[:, :2], _first_over_last)

    def _sums(self, rows: Sequence[Any], cell: Ints | int = 0, cells: int = 1) -> Floats:
        """[traces, rows, cells]: the sum of each row's values over the labelled items of a trace in a cell."""
        index, size = self.trace * cells + cell, len(self.groups) * cells
        return np.stack([np.bincount(index, row * (self.truth >= 0), size).reshape(-1, cells) for row in rows], 1)

    def _scored(self, name: str, counts: Floats, score: Callable[[Floats], Floats]) -> dict[str, float | None]:
        return Estimate.of(resampled(Tally(counts, score, self._counts[:, 2]), self.groups)).keyed(name)


def _first_over_last(counts: Floats) -> Floats:
    return share(np.abs(counts[..., 0, :]).sum(-1), counts[..., -1, :].sum(-1))
