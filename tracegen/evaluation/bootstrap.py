"""95% confidence intervals, from a bootstrap that resamples whole groups of traces.

A measure counts something per trace and scores the sum of the counts. So a slice, a fold and a resample of the groups
are all weighted sums of the same counts.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracegen.evaluation.confusion import can_score, macro_f1
from tracegen.traces.recording import Floats

RESAMPLES = 1000


class Tally(NamedTuple):
    """One measure's counts for each trace, and the function that turns summed counts into a score."""

    counts: Floats
    """[traces, rows, columns], such as the `class_counts` of each trace."""
    score: Callable[[Floats], Floats]
    """Takes summed counts [..., rows, columns], and returns NaN where nothing was counted."""
    support: Floats
    """[traces, classes]: the true items of each class."""

    def only(self, traces: NDArray[np.bool_]) -> "Tally":
        """Return the tally of the marked traces."""
        return Tally(self.counts[traces], self.score, self.support[traces])


def resampled(tally: Tally, groups: Sequence[str] | NDArray[np.str_]) -> Floats:
    """Return [1 + RESAMPLES]: the score, then that of each resample of the groups. `groups` has each trace's group.

    Groups in which nothing was counted are not drawn. All is NaN if the truth has fewer than two classes.

    A resample lacks some rare classes, which tends to raise its macro-F1. So those scores are shifted until their
    median is the score itself.
    """
    names, group_of = np.unique(groups, return_inverse=True)
    per_group = np.zeros((len(names), *tally.counts.shape[1:]))
    if can_score(tally.support.sum(0)):
        np.add.at(per_group, group_of, tally.counts)
    scores = resampled_sums(per_group[np.isfinite(tally.score(per_group))], tally.score)
    if tally.score is macro_f1 and np.isfinite(scores[1:]).any():
        scores[1:] = (scores[1:] + scores[0] - np.nanmedian(scores[1:])).clip(0, 1)
    return scores


def resampled_sums(counts: Floats, score: Callable[[Floats], Floats]) -> Floats:
    """Return [1 + RESAMPLES]: the score of the sum over the first axis, then that of each resample along it.

    The resamples are NaN if there is only one item to draw. The draws depend only on the number of items, so the
    differences between models are paired.
    """
    scores, n = np.full(1 + RESAMPLES, np.nan), len(counts)
    if n:
        scores[0] = score(counts.sum(0))
    if n > 1:
        draws = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), RESAMPLES)
        scores[1:] = score(np.tensordot(draws.astype(float), counts, 1))
    return scores


class Estimate(NamedTuple):
    """A score and its 95% interval. `value` is None where there is no score, and the others where they are unknown."""

    value: float | None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, scores: Floats) -> "Estimate":
        """Summarise what `resampled` returns."""
        if np.isnan(scores[0]):
            return cls(None)
        bounds = [] if np.isnan(scores[1:]).all() else np.nanquantile(scores[1:], [0.025, 0.975]).tolist()
        return cls(float(scores[0]), *bounds)

    def __str__(self) -> str:
        if self.value is None:
            return "no score"
        return f"{self.value:.3f} " + ("(unknown)" if self.low is None else f"({self.low:.2f}-{self.high:.2f})")

    def keyed(self, name: str) -> dict[str, float | None]:
        """Return the three figures under the keys `NAME`, `NAME_low` and `NAME_high`."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}
