"""What a model says about a trace."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tracegen.labels.taxonomy import L1, L2
from tracegen.traces.recording import Ints


@dataclass(frozen=True)
class Answers:
    """Classes, each with the calibrated chance that it is right, for each step or for a whole trace."""

    l1: Ints
    l2: Ints
    l1_confidence: NDArray[np.float32]
    l2_confidence: NDArray[np.float32]
    sure_of: Ints
    """2 for both levels, 1 for L1 alone, and 0 for neither."""

    def __repr__(self) -> str:
        if np.ndim(self.l1):
            return f"<Answers for {len(self.l1):,} steps>"
        return f"<Answers: {L1[self.l1]} ({self.l1_confidence:.2f}), {L2[self.l2]} ({self.l2_confidence:.2f})>"

    def __getitem__(self, index: int | Ints) -> "Answers":
        return Answers(*(column[index] for column in vars(self).values()))


@dataclass(frozen=True)
class Prediction:
    """A model's answers for one trace: for each of its steps, and for the whole."""

    steps: Answers
    trace: Answers
    """From the mean of the steps' probabilities, weighted by time."""
