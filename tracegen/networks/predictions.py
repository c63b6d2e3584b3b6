"""What a model says about a trace, and how that follows from the network's output in PyTorch or NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tracegen.labels.taxonomy import L1, L2, PARENT
from tracegen.networks.arrays import Array, library_of, like
from tracegen.networks.batches import Batch, time_per_row
from tracegen.traces.recording import Ints
from tracegen.traces.steps import Steps

if TYPE_CHECKING:
    from tracegen.networks.meta import ModelMeta

Result = TypeVar("Result")

MANY_BATCHES = 8
"""So many are worth starting threads for, and more threads than that would wait for each other."""
_CHILD_OF = (np.array(PARENT)[:, None] == np.arange(len(L1))).astype(np.float32)
_UNFAMILIAR = 0.49
"""An unfamiliar answer's confidence is its probability times this, and so below every threshold.

A checkpoint without `familiarity` was calibrated on such answers too, so its confidence is only cut off here.
"""


@dataclass(frozen=True)
class Answers:
    """Classes, each with the calibrated chance that it is right, for each step or for a whole trace."""

    l1: Ints
    l2: Ints
    l1_confidence: NDArray[np.float32]
    l2_confidence: NDArray[np.float32]
    sure_of: Ints
    """2 for both levels, 1 for L1 alone, and 0 for neither."""
    familiar: NDArray[np.bool_]
    """Whether the model was trained on the like of this in the class `l1`. It is never sure of anything else."""

    def __repr__(self) -> str:
        if np.ndim(self.l1):
            return f"<Answers for {len(self.l1):,} steps>"
        return f"<Answers: {L1[self.l1]} ({self.l1_confidence:.2f}), {L2[self.l2]} ({self.l2_confidence:.2f})>"

    def __getitem__(self, index: int | slice | Ints) -> "Answers":
        return Answers(*[column[index] for column in vars(self).values()])


@dataclass(frozen=True)
class Prediction:
    """A model's answers for one trace: for each of its steps, and for the whole."""

    steps: Answers
    trace: Answers
    """From the mean of the steps' probabilities, weighted by time. It is familiar if half of that time is."""
    probabilities: NDArray[np.float32] = field(repr=False)
    """That mean, for each L2 class. It is not calibrated."""


def l1_probabilities(l2: Array) -> Array:
    """An L1 class's probability is the sum of its children's."""
    return l2 @ like(l2, _CHILD_OF)


def decide(l2: Array) -> tuple[Array, Array, Array, Array]:
    """The likeliest L1 class and the likeliest of its children, then the probability of each."""
    parents, rows = l1_probabilities(l2), library_of(l2).arange(len(l2), device=l2.device)
    l1, child, is_child = parents.argmax(-1), l2.argmax(-1), like(l2, _CHILD_OF)
    stray = is_child[child, l1] == 0
    child[stray] = (l2[stray] * is_child.T[l1[stray]]).argmax(-1)
    return l1, child, parents[rows, l1], l2[rows, child]


def in_batches(traces: Sequence[Steps], steps: int) -> list[Sequence[Steps]]:
    """Cut the traces into batches of at most that many busy steps and four times as many in all, or of one trace."""
    longest = max((max(int(np.count_nonzero(trace.weight)), len(trace) // 4) for trace in traces), default=0)
    size = max(steps // max(longest, 1), 1)
    return [traces[first : first + size] for first in range(0, len(traces), size)]


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def on_threads(
    work: Callable[[Sequence[Steps]], Result], batches: Sequence[Sequence[Steps]], threads: int
) -> list[Result]:
    """The `work` on each batch. A thread takes whole batches, since most of their operations use only one core."""
    from concurrent.futures import ThreadPoolExecutor

    with _thread_pools().limit(limits=1, user_api="blas"), ThreadPoolExecutor(min(threads, MANY_BATCHES)) as pool:
        return list(pool.map(work, batches))


def predictions_of(meta: "ModelMeta", traces: Sequence[Steps], batch: Batch[Array], rows: Array) -> list[Prediction]:
    """A prediction for each of the traces in `batch`, from its `row_probabilities` on the CPU."""
    time, trace, l2 = np.asarray(time_per_row(batch), np.float32), np.asarray(batch.trace), np.asarray(rows)
    decided = decide(l2)
    familiar = meta.training_data.knows(np.asarray(batch.values), trace, decided[0], meta.channel_set, meta.by_kernel)
    steps = _answers(meta, "step", decided, familiar)[np.asarray(batch.row)]
    bounds = accumulate(np.bincount(trace).tolist(), initial=0)
    means = np.array([np.dot(time[first:end], l2[first:end]) for first, end in pairwise(bounds)])
    means /= means.sum(1, keepdims=True)
    wholes = _answers(meta, "trace", decide(means), np.bincount(trace, time * (familiar - 0.5)) >= 0)
    spans = pairwise(accumulate(map(len, traces), initial=0))
    return [Prediction(steps[first:end], wholes[i], means[i]) for i, (first, end) in enumerate(spans)]


def _answers(meta: "ModelMeta", unit: str, decided: Sequence[NDArray[Any]], familiar: NDArray[np.bool_]) -> Answers:
    l1, l2, coarse, fine = decided
    first, second = (meta.calibration[f"{unit}.{level}"] for level in ("l1", "l2"))

    def confidence(calibrated: NDArray[np.float32], probability: NDArray[np.float32]) -> NDArray[np.float32]:
        doubted = _UNFAMILIAR * probability if meta.familiarity else np.minimum(calibrated, _UNFAMILIAR)
        return np.where(familiar, calibrated, doubted)

    coarse = confidence(first(coarse), coarse)
    fine = np.minimum(confidence(second(fine), fine), coarse)
    sure_of = (familiar & (coarse >= first.threshold)) * (1 + (fine >= second.threshold))
    return Answers(l1, l2, coarse, fine, sure_of, familiar)
