"""What comes before and after the network when a model predicts, whether PyTorch or NumPy runs it."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tracegen.labels.taxonomy import L1, PARENT
from tracegen.networks.answers import Answers, Prediction
from tracegen.networks.arrays import Array, library_of, like
from tracegen.networks.batches import Batch, time_per_row, weighted_means
from tracegen.networks.meta import ModelMeta
from tracegen.traces.steps import Steps

_CHILD_OF = (np.array(PARENT)[:, None] == np.arange(len(L1))).astype(np.float32)


def l1_probabilities(l2: Array) -> Array:
    """An L1 class's probability is the sum of its children's."""
    return l2 @ like(l2, _CHILD_OF)


def decide(l2: Array) -> tuple[Array, Array, Array, Array]:
    """The likeliest L1 class and the likeliest of its children, then the probability of each."""
    xp, parents = library_of(l2), l1_probabilities(l2)
    l1 = parents.argmax(-1)
    children = l2 * like(l2, _CHILD_OF).T[l1]
    return l1, children.argmax(-1), xp.amax(parents, -1), xp.amax(children, -1)


def in_batches(traces: Sequence[Steps], steps: int) -> list[Sequence[Steps]]:
    """Cut the traces into batches of at most that many steps, or of one trace."""
    size = max(steps // max(map(len, traces), default=1), 1)
    return [traces[first : first + size] for first in range(0, len(traces), size)]


def predictions_of(meta: ModelMeta, traces: Sequence[Steps], batch: Batch[Array], rows: Array) -> list[Prediction]:
    """A prediction for each of the traces in `batch`, from its `row_probabilities` on the CPU."""
    steps = _answers(meta, rows, "step")
    wholes = _answers(meta, weighted_means(rows, batch.trace, time_per_row(batch)), "trace")
    row, spans = np.asarray(batch.row), pairwise(np.cumsum([0, *map(len, traces)]))
    return [Prediction(steps[row[first:end]], wholes[i]) for i, (first, end) in enumerate(spans)]


def _answers(meta: ModelMeta, probabilities: Array, unit: str) -> Answers:
    l1, l2, coarse, fine = map(np.asarray, decide(probabilities))
    first, second = (meta.calibration[f"{unit}.{level}"] for level in ("l1", "l2"))
    coarse = first(coarse)
    fine = np.minimum(second(fine), coarse)
    return Answers(l1, l2, coarse, fine, (coarse >= first.threshold) * (1 + (fine >= second.threshold)))
