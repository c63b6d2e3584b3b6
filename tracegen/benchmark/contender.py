"""What takes part in a benchmark."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tracegen.traces.recording import Ints
from tracegen.traces.steps import Steps
from tracegen.training.examples import Examples


class Guess(NamedTuple):
    """The classes of a trace and of its steps. -1 is no answer."""

    l1: int
    l2: int
    step_l1: Ints
    step_l2: Ints

    def __repr__(self) -> str:
        return f"<Guess: l1={self.l1}, l2={self.l2}, {len(self.step_l1):,} steps>"

    @classmethod
    def throughout(cls, l1: int, l2: int, steps: int) -> "Guess":
        return cls(l1, l2, np.full(steps, l1), np.full(steps, l2))


Predictor = Callable[[Sequence[Steps]], list[Guess]]
"""Is given traces whose labels are blank."""

Trainer = Callable[[Examples, Examples, int], Predictor]
"""Is given the training part, the validation part and a seed."""
