"""Tells the forward pass, the backward pass and the optimiser apart."""

import re
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from tracegen.analysis.host import AUTOGRAD, AUTOGRAD_NODE, OPTIMIZER, OPTIMIZER_STEP, Host
from tracegen.analysis.step_marks import SERVER_MARK
from tracegen.labels.names import COMMUNICATION
from tracegen.readers.values import Numbering
from tracegen.traces.arrays import NO_TIME, Ints
from tracegen.traces.launches import CLASSES, PHASES, Launches
from tracegen.traces.recording import Recording

_FORWARD, _BACKWARD, _OPTIMIZER = range(len(PHASES))
_ZERO_GRAD = re.compile(r"Optimizer\.zero_grad")
_OWN_NAMES = {
    phase: re.compile(rf"(?<![a-z])(?<!feed.)(?<!pre.)(?<!post.)({words})(?![a-z])", re.IGNORECASE)
    for phase, words in ((_BACKWARD, "backward|bwd"), (_FORWARD, "forward|fwd"), (_OPTIMIZER, "optimi[sz]er|optim"))
}
"""The words with which users name their ranges. Of several ranges around a launch, the first in this order counts."""
_TRAINING = re.compile(r"backward|(?<![a-z])(bwd|wgrad|adamw?|sgd)(?![a-z])|(?-i:Bwd|Adam|Sgd|SGD)", re.IGNORECASE)
"""Kernels and operators that inference does not run. It does run `dgrad`, for a transposed convolution."""
_MOST_UNEXPLAINED = 1 / 3
"""If more launches or time lie under no operator, and more than autograd has, they may be a backward pass by hand."""


def find_phases(launches: Launches, host: Host, marked_step: Ints | None = None) -> Ints:
    """Return each launch's index into `PHASES`, or -1. The Recording's contexts include their leaders' ranges.

    Launches under autograd are backward, and those under an optimiser are the optimiser's. The rest are forward where
    the profile shows that they are neither. Otherwise only the names of the user's own ranges tell the phase.
    `marked_step` is each launch's step, if the steps are marked.
    """
    r, old = launches.recording, not len(host.named(AUTOGRAD))
    autograd = AUTOGRAD_NODE if old else AUTOGRAD
    phase = np.where(_under(r, autograd.match), _BACKWARD, np.where(_under(r, OPTIMIZER.match), _OPTIMIZER, -1))
    if old:  # autograd also sums gradients between its nodes
        phase[host.is_autograd[host.thread] & (host.leader[host.thread] >= 0)] = _BACKWARD
    phase[_in_closures(r, host, phase, autograd)] = _FORWARD
    has_backward, named = _in_process(host, phase == _BACKWARD), _named_phases(r)
    has_optimizer = _in_process_of(host, host.named(OPTIMIZER_STEP))
    phase = np.where((phase < 0) & (named == _BACKWARD) & ~has_backward, _BACKWARD, phase)
    phase = np.where((phase < 0) & (named == _OPTIMIZER) & ~has_optimizer, _OPTIMIZER, phase)
    rest = (phase < 0) & _shows_operators(launches, host, phase)
    if (rest & ~has_backward).any():  # without autograd, any sign of training puts a backward pass anywhere
        rest &= has_backward | ~(has_optimizer | _in_process(host, (phase >= 0) | _trains(r)))
    if (unnamed := rest & has_backward & ~has_optimizer & ~_in_process(host, phase == _OPTIMIZER)).any():
        rest &= ~_may_update(r, host, phase, unnamed, marked_step)
    return np.where(rest, _FORWARD, np.where(phase < 0, named, phase))


def _in_process(host: Host, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """For each launch, whether its process has one of the chosen launches."""
    return np.isin(host.process, np.unique(host.process[chosen]))


def _in_process_of(host: Host, spans: Ints) -> NDArray[np.bool_]:
    """For each launch, whether its process has one of these spans."""
    return np.isin(host.process, np.unique(host.process_of[host.spans.thread_id[spans]]))


def _shows_operators(launches: Launches, host: Host, phase: Ints) -> NDArray[np.bool_]:
    """For each launch, whether the profile would show it if autograd or an optimiser had called it."""
    r = launches.recording
    has_operator = np.array([bool(c.operators) for c in r.contexts])[r.context_id]
    explained = has_operator & ~host.is_paired
    eager = (host.call_ns > NO_TIME) & (host.replay < 0) & (phase < 0)
    computes, mostly = launches.l1 != CLASSES.index(COMMUNICATION), np.ones(len(r), bool)
    for weight in (computes, computes * r.duration_ns.astype(float)):
        unexplained, total, backward = (
            np.bincount(host.process, weight * part) for part in (eager & ~explained, eager, phase == _BACKWARD)
        )
        mostly &= (unexplained <= np.maximum(_MOST_UNEXPLAINED * total, backward))[host.process]
    recorded = np.isin(host.thread, np.unique(host.thread[explained]))
    # A graph may hold a whole training step, unless autograd replays graphs of its own.
    halves = _in_process(host, (host.replay >= 0) & (phase == _BACKWARD) & ~host.is_paired)
    serves = _in_process_of(host, host.named(SERVER_MARK))
    shown = recorded & (mostly | serves) & (eager | ((host.replay >= 0) & halves))
    return np.asarray(shown | (host.is_paired & (serves | has_operator)))


def _trains(recording: Recording) -> NDArray[np.bool_]:
    """Whether each launch belongs to a backward pass or an update, by its operators or, outside ATen, by its name."""
    r, fits = recording, cache(lambda name: bool(_TRAINING.search(name[:400])))
    by_operator = np.array([any(fits(call.name) for call in c.operators) for c in r.contexts])
    in_aten = np.array([any(call.name.startswith("aten::") for call in c.operators) for c in r.contexts])
    return np.asarray(by_operator[r.context_id] | (np.array([*map(fits, r.names)])[r.name_id] & ~in_aten[r.context_id]))


def _may_update(
    recording: Recording, host: Host, phase: Ints, chosen: NDArray[np.bool_], marked_step: Ints | None
) -> NDArray[np.bool_]:
    """Those of the chosen launches that follow a backward pass, and may be an optimiser that has no range.

    The next forward pass begins with the next marked step, or where the operators before the first backward pass recur.
    """
    r, found = recording, np.zeros(len(phase), bool)
    operator = Numbering[str]().of(c.operators[0].name if c.operators else "" for c in r.contexts)[r.context_id]
    for _, rows in host.processes():
        if not chosen[rows].any():
            continue
        rows = rows[chosen[rows] | (phase[rows] == _BACKWARD)]
        rows = rows[np.argsort(host.call_ns[rows], kind="stable")]
        backward, at = np.flatnonzero(phase[rows] == _BACKWARD), np.flatnonzero(chosen[rows])
        passed = np.searchsorted(backward, at)
        following = np.append(backward, -1)[passed]
        # Counted back from its backward pass, a forward launch has its like before the first one.
        like = backward[0] - (following - at)
        differs = (following < 0) | (like < 0) | (operator[rows[at]] != operator[rows[like.clip(0, len(rows) - 1)]])
        last_to_differ = np.full(len(backward) + 1, -1)
        np.maximum.at(last_to_differ, passed[differs], at[differs])
        found[rows[at]] = at <= last_to_differ[passed]
        if marked_step is not None:
            step = marked_step[rows]
            found[rows[at[(step[at] >= 0) & (step[at] != step[backward[passed - 1]]) & (passed > 0)]]] = False
    return found


def _in_closures(recording: Recording, host: Host, phase: Ints, autograd: re.Pattern[str]) -> NDArray[np.bool_]:
    """The launches in an optimiser's step that come before a backward pass in that step.

    They are the forward pass of a closure, as Lightning and L-BFGS give one to `step`.
    """
    found, spans = np.zeros(len(phase), bool), host.spans
    for process, rows in host.processes():
        steps = host.named(OPTIMIZER_STEP, process)
        if len(steps) and len(backward := spans.start_ns[host.named(autograd, process)]):
            rows = rows[phase[rows] == _OPTIMIZER]
            called = host.call_ns[rows]
            ends = np.maximum.accumulate(np.append(NO_TIME, spans.end_ns[steps]))
            following = np.append(backward, np.iinfo(np.int64).max)[np.searchsorted(backward, called)]
            found[rows] = following < ends[np.searchsorted(spans.start_ns[steps], called, "right")]
    return found & ~_under(recording, _ZERO_GRAD.match) if found.any() else found


def _under(recording: Recording, matches: Callable[[str], object]) -> NDArray[np.bool_]:
    """For each launch, whether an operator or a range around it matches."""
    around = [(*c.ranges, *[call.name for call in c.operators]) for c in recording.contexts]
    fitting = {name for name in set().union(*around) if matches(name[:200])}
    found = [not fitting.isdisjoint(names) for names in around]
    return np.array(found, bool)[recording.context_id]


def _named_phases(recording: Recording) -> Ints:
    """For each launch, the phase that a range around it names, or -1. A range such as `forward_backward` names none."""

    @cache
    def rank(name: str) -> int:
        fitting = [i for i, pattern in enumerate(_OWN_NAMES.values()) if pattern.search(name[:200])]
        return fitting[0] if len(fitting) == 1 else len(_OWN_NAMES)

    # Old profiles give ranges as operators, which then lack a namespace.
    names = ([*c.ranges, *(call.name for call in c.operators if "::" not in call.name)] for c in recording.contexts)
    ranks = [min(map(rank, around), default=len(_OWN_NAMES)) for around in names]
    return np.array([*_OWN_NAMES, -1])[ranks][recording.context_id]
