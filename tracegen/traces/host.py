"""What the CPU did while a profile was recorded."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracegen.traces.arrays import Ints, no_ints


class Thread(NamedTuple):
    """A CPU thread, by the ids that the profiler gives it and its process. An unknown id is empty."""

    process: str = ""
    thread: str = ""


class SpanLabel(NamedTuple):
    """The kind and name of a span on the host, such as the operator `aten::mm`."""

    kind: str
    """`range`, `operator`, `module`, or `api` for a call into the CUDA runtime or driver."""
    name: str


@dataclass(frozen=True, eq=False)
class Spans:
    """Timed spans on the host, in start order and outermost first, on the same clock as the launches.

    Profiler steps and optimiser steps are ranges, and autograd's nodes are operators.
    """

    start_ns: Ints = field(default_factory=no_ints)
    end_ns: Ints = field(default_factory=no_ints)
    """2**62 for a range that was still open when the profile ended."""
    thread_id: NDArray[np.integer] = field(default_factory=no_ints)
    """Indices into `Recording.threads`."""
    label_id: NDArray[np.integer] = field(default_factory=no_ints)
    labels: tuple[SpanLabel, ...] = ()

    def __len__(self) -> int:
        return len(self.start_ns)

    def __repr__(self) -> str:
        return f"<Spans: {len(self):,} host spans with {len(self.labels):,} names>"

    def take(self, rows: NDArray[Any]) -> "Spans":
        """The spans at `rows`, with only the labels that they use."""
        used, label_id = np.unique(self.label_id[rows], return_inverse=True)
        labels = tuple(self.labels[i] for i in used)
        return Spans(self.start_ns[rows], self.end_ns[rows], self.thread_id[rows], label_id, labels)
