"""The interface that every model in a benchmark has: a trainer returns a predictor, which returns guesses."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tracegen.traces.recording import Ints
from tracegen.traces.steps import Steps
from tracegen.training.examples import Examples


class Guess(NamedTuple):
    """A model's predicted class indices, for a whole trace and for each of its steps. -1 means no prediction."""

    l1: int
    l2: int
    step_l1: Ints
    step_l2: Ints

    def __repr__(self) -> str:
        return f"<Guess: l1={self.l1}, l2={self.l2}, {len(self.step_l1):,} steps>"

    @classmethod
    def throughout(cls, l1: int, l2: int, steps: int) -> "Guess":
        """Make a guess that gives the trace's classes to each of its `steps` steps too."""
        return cls(l1, l2, np.full(steps, l1), np.full(steps, l2))


Predictor = Callable[[Sequence[Steps]], list[Guess]]
"""Takes traces whose labels have been removed, and returns a guess for each."""

Trainer = Callable[[Examples, Examples, int], Predictor]
"""Takes the training traces, the validation traces and a seed, and returns a trained predictor."""
