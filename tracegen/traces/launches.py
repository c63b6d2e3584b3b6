"""A Recording's launches, each with its class and the origin of that class."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracegen.labels.names import COMMUNICATION
from tracegen.labels.taxonomy import L1, L2
from tracegen.traces.arrays import Floats, Ints, no_ints
from tracegen.traces.recording import Recording, Transfers

CLASSES = (*L1, COMMUNICATION)
ROWS = (*CLASSES, "copies", "unsure", "idle", "unrecorded")
"""What a device's time is divided into."""
NOT_KERNELS = ("copies", "idle", "unrecorded")
"""The rows that hold no launches. A file without start times cannot show them."""
SOURCES = ("operator", "twin", "name", "model")
"""The origins that a label can have in `predict`. Its output files call them `source`."""
COLUMNS = (
    "start_ns", "duration_ns", "device", "stream", "name", "operator", "module", "range", "l1", "l2", "confidence",
    "l2_confidence", "sure_of", "source", "step", "phase", "guess_l1", "guess_l2",
)  # fmt: skip
"""The columns of `launches.csv` and `to_frame()`."""
SURE_OF = ("neither", "l1", "l2")
PHASES = ("forward", "backward", "optimizer")

_CHUNK = 1 << 14


def rows_of(*columns: NDArray[Any]) -> Iterator[tuple[Any, ...]]:
    """Rows of Python numbers, converted a chunk at a time."""
    for first in range(0, len(columns[0]), _CHUNK):
        yield from zip(*(column[first : first + _CHUNK].tolist() for column in columns), strict=True)


@dataclass(frozen=True, eq=False)
class Marks:
    """Each time that a range was open: the stretch of a device's timeline from its first launch to its last."""

    start_ns: Ints = field(default_factory=no_ints)
    end_ns: Ints = field(default_factory=no_ints)
    device: Ints = field(default_factory=no_ints)
    depth: Ints = field(default_factory=no_ints)
    """How many ranges lie around it. The profiler's own step marks are left out."""
    name_id: Ints = field(default_factory=no_ints)
    names: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Schedule:
    """Where in the program's loop each launch and copy belongs. -1 stands for unknown."""

    step: Ints
    """The number of each launch's training or inference step."""
    phase: Ints
    """Each launch's index into `PHASES`."""
    copy_step: Ints
    """The step of each of the Recording's transfers."""
    steps_from: str | None = None
    """What showed the steps: `marks`, `optimizer`, `graphs` or `repetition`. None if nothing did."""
    marks: Marks = field(default_factory=Marks)
    others: Transfers = field(default_factory=Transfers)
    """With `step=N`: the events outside that step that ran during it. Their time is not idle time."""
    graph_step: Ints = field(default_factory=no_ints)
    """The step of each of the Recording's graphs that were timed as a whole."""
    other_kernels: Transfers = field(default_factory=Transfers)
    """Those of the `others` that are kernels and no collectives. They hide the step's communication."""
    other_graphs: Transfers = field(default_factory=Transfers)
    """Those of the `others` that are graphs."""


@dataclass(frozen=True, eq=False)
class Launches:
    """The labels that `predict` gives to a Recording, as arrays with one entry per launch."""

    recording: Recording
    operators: list[str]
    """For each context: its collective, or else the operator that gave the class, or else the innermost."""
    l1: Ints
    """Indices into `CLASSES`. This and `l2` may be a mere guess; see `shown`."""
    l2: Ints
    """-1 where only L1 is known."""
    confidence: Floats
    """The chance that L1 is right; 1 for a rule."""
    l2_confidence: Floats
    sure_of: Ints
    """Indices into `SURE_OF`."""
    source: Ints
    """Indices into `SOURCES`; -1 until a launch is labelled."""
    schedule: Schedule
    """Each launch's step and phase, and where the ranges lie on the timeline."""

    def __repr__(self) -> str:
        return f"<Launches: {len(self.l1):,} launches, {(self.source >= 0).sum():,} labelled>"

    @classmethod
    def unlabelled(cls, recording: Recording) -> "Launches":
        """Start with no labels, operators, steps or phases."""
        n = len(recording)
        l1, l2, sure_of, source = np.full((4, n), -1)
        schedule = Schedule(
            np.full(n, -1),
            np.full(n, -1),
            np.full(len(recording.transfers), -1),
            graph_step=np.full(len(recording.graphs), -1),
        )
        return cls(recording, [""] * len(recording.contexts), l1, l2, np.ones(n), np.ones(n), sure_of, source, schedule)

    @property
    def shown(self) -> Ints:
        """Each launch's index into `ROWS`: its class, or `unsure` if its confidence is below the model's threshold."""
        return np.where(self.sure_of > 0, self.l1, ROWS.index("unsure"))

    @property
    def shown_l2(self) -> Ints:
        """Each launch's index into `L2`, or -1 if that class is unknown or the model is unsure of it."""
        return np.where(self.sure_of == SURE_OF.index("l2"), self.l2, -1)

    @property
    def guesses(self) -> Ints:
        """[2, launches]: the model's best guess of L1 and of L2, or -1 where it was not asked."""
        return np.where(self.source == SOURCES.index("model"), [self.l1, self.l2], -1)

    def places(self) -> Iterator[tuple[str, ...]]:
        """For each context: its operator, innermost module and innermost range. Each is empty if there is none."""
        for operator, context in zip(self.operators, self.recording.contexts, strict=True):
            yield operator, *(context.modules[-1:] or [""]), *(context.ranges[-1:] or [""])

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """The values of `COLUMNS` for each launch, in start order. An unknown number is None, an unknown text empty."""
        r, places, schedule = self.recording, list(self.places()), self.schedule
        coarse, fine, phases = (*ROWS, ""), (*L2, ""), (*PHASES, "")  # -1 finds the empty text
        columns = (
            r.start_ns - r.start_ns.min(), r.duration_ns, r.device, r.stream, r.name_id, r.context_id, self.shown,
            self.shown_l2, self.confidence.round(4), self.l2_confidence.round(4), self.l2 >= 0,
            self.sure_of, self.source, schedule.step, schedule.phase, *self.guesses,
        )  # fmt: skip
        for row in rows_of(*columns):
            *where, name, context, l1, l2, chance, l2_chance, has_l2, sure_of, source, step, phase, guess1, guess2 = row
            classes = coarse[l1], fine[l2], chance, l2_chance if has_l2 else None, SURE_OF[sure_of], SOURCES[source]
            when = step if step >= 0 else None, phases[phase]
            yield *where, r.names[name], *places[context], *classes, *when, coarse[guess1], fine[guess2]
