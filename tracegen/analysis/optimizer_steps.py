"""Finds the steps of a training loop by the optimiser's calls."""

import re

import numpy as np

from tracegen.analysis.host import BACKWARD, OPTIMIZER_STEP, Host
from tracegen.analysis.repeats import find_repeats, kinds_of
from tracegen.analysis.step_marks import Windows, windows_of
from tracegen.traces.arrays import NO_TIME, Ints
from tracegen.traces.replays import GRAPH_REPLAY

_FILLS = re.compile(r"aten::(ones_like|fill_|zero_|_foreach_zero_)$")
"""What `backward()` and `zero_grad()` launch, which is no forward pass."""
_SCALER_UPDATE = re.compile(r"aten::_amp_update_scale_?$")
"""A GradScaler runs this once per step, also where it skips the optimiser."""
_ACCUMULATES = re.compile(r".*torch::autograd::AccumulateGrad$")
_LONGEST_CYCLE = 8


def optimised_steps(host: Host, process: int, launches: Ints) -> Windows | None:
    """The steps of one process, or None. Each ends with the calls that follow a forward and a backward pass."""
    calls, updates = host.named(OPTIMIZER_STEP, process), host.named(_SCALER_UPDATE, process)
    if not len(calls) and not len(updates):
        return None
    spans, backward = host.spans, host.outermost(host.named(BACKWARD, process))
    nodes = windows_of(host, backward)
    calls = host.outermost(calls[nodes.at(spans.start_ns[calls]) < 0])  # not those of a hook on each parameter
    calls = calls[np.argsort(spans.end_ns[calls], kind="stable")]
    group = np.cumsum(_follow_passes(host, process, launches, calls, nodes))
    begin = spans.end_ns[calls[group == 0]].max(initial=NO_TIME)
    ends = _ends_of_groups(host, calls[group > 0], group[group > 0])
    ends = _by_scaler(ends, spans.start_ns[updates][spans.start_ns[updates] > begin], nodes.start_ns)
    if not len(ends):
        return None
    passes = _kinds_of_passes(host, process, backward, ends)
    if 1 < len(ends) < 4 and np.diff(passes).all():
        return None  # they may as well be the parts of one step
    turns = _cycle(passes) or _optimisers_in_turn(host, launches, ends)
    ends = ends[turns - 1 :: turns]
    return Windows(np.append(begin, ends)[:-1] + 1, ends, np.arange(len(ends)) + 1)


def _ends_of_groups(host: Host, calls: Ints, group: Ints) -> Ints:
    """When each group of calls ends that has the main optimiser: the one that is in most groups, and then last."""
    if not len(calls):
        return calls
    labels, label = np.unique(host.spans.label_id[calls], return_inverse=True)
    groups_of = np.bincount(np.unique(group * len(labels) + label) % len(labels))
    chosen = label[np.argsort(groups_of[label], kind="stable")[-1]]
    return host.spans.end_ns[calls[np.searchsorted(group, np.unique(group[label == chosen]), "right") - 1]]


def _by_scaler(ends: Ints, updates: Ints, backward: Ints) -> Ints:
    """One end before each of a scaler's updates that follows a backward pass, whether or not the optimiser ran."""
    passed = np.searchsorted(backward, updates)
    follows = np.diff(passed, prepend=0) > 0
    if not len(updates := updates[follows]):
        return ends
    latest = np.append(NO_TIME, ends)[np.searchsorted(ends, updates, "right")]
    return np.append(np.where(latest > backward[passed[follows] - 1], latest, updates - 1), ends[ends > updates[-1]])


def _follow_passes(host: Host, process: int, launches: Ints, calls: Ints, nodes: Windows) -> Ints:
    """For each call, 1 if a forward and a backward pass ran since the last, else 0. A graph may hold both."""
    optimising, spans = windows_of(host, calls), host.spans
    since = np.append(NO_TIME, optimising.end_ns)[:-1]
    backward = np.append(NO_TIME, nodes.start_ns)[np.searchsorted(nodes.start_ns, optimising.end_ns)]
    called, fills = host.call_ns[launches], windows_of(host, host.outermost(host.named(_FILLS, process)))
    forward = np.sort(called[(nodes.at(called) < 0) & (fills.at(called) < 0)])
    replays = spans.start_ns[host.named(GRAPH_REPLAY, process)]
    passes = np.searchsorted(forward, backward) > np.searchsorted(forward, since, "right")
    return (passes | (np.searchsorted(replays, optimising.start_ns) > np.searchsorted(replays, since))).astype(np.int64)


def _kinds_of_passes(host: Host, process: int, backward: Ints, ends: Ints) -> Ints:
    """A number for the backward passes before each end, which tells those of different models apart.

    They have other types of node, and different numbers of parameters.
    """
    size, before = len(host.spans.labels), np.searchsorted(ends, host.spans.start_ns[backward])
    parameters = np.bincount(before[np.isin(backward, host.named(_ACCUMULATES, process))], minlength=len(ends))
    if not np.ptp(parameters[: len(ends)]):
        return np.zeros(len(ends), np.int64)
    keys = np.unique(before * size + host.spans.label_id[backward])
    return kinds_of(keys % size, np.searchsorted(keys, np.arange(len(ends) + 1) * size))


def _cycle(passes: Ints) -> int | None:
    """After how many different passes the same ones recur, as do five of a critic and one of a generator."""
    lengths = range(2, min(_LONGEST_CYCLE, len(passes) // 2) + 1) if np.ptp(passes) else ()
    return next((length for length in lengths if (passes[length:] == passes[:-length]).all()), None)


def _optimisers_in_turn(host: Host, launches: Ints, ends: Ints) -> int:
    """How many optimisers of one class take turns, as in a GAN. Each has other kernels before its call."""
    if len(ends) < 4:
        return 1
    rows = launches[host.call_ns[launches] > NO_TIME]
    rows = rows[np.argsort(host.call_ns[rows], kind="stable")]
    work = kinds_of(host.recording.name_id[rows], np.r_[0, np.searchsorted(host.call_ns[rows], ends)])
    turns = find_repeats(work)
    return turns.length if turns and len(set(work[turns.starts[0] :][: turns.length])) == turns.length <= 4 else 1
