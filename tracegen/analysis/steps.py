"""Finds the steps of a training or inference loop."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracegen.analysis.host import AUTOGRAD, GRAPH_REPLAY, OPTIMIZER_STEP, STEP_MARK, Host
from tracegen.traces.arrays import NO_TIME, Ints

_WAITS = re.compile(r"(cuda|cu|hip)(Device|Stream|Event|Ctx)Synchronize")
_LAYER = re.compile(r"(layer|block)s?[._ ]?\d", re.IGNORECASE)
_MOST_REPEATS = 50_000
"""More repeats than this are the inner loop of some algorithm, and too many to list as steps."""
_LEAST_SHARE = 0.5
_ANCHORS_PER_COUNT = 3

Windows = tuple[Ints, Ints, Ints]
"""The start, end and number of each step on the host, in start order."""


class Repeats(NamedTuple):
    """Where each repeat starts in the sequence, and how many items it has."""

    starts: Ints
    length: int


def find_steps(host: Host) -> tuple[Ints, Ints, str | None]:
    """Return the step of each launch and of each copy, -1 where unknown, and what showed the steps.

    The first way that finds any is used for all processes. Steps that are not the profiler's are numbered from 1.
    """
    step, copy_step = np.full(len(host.thread), -1), np.full(len(host.copy_thread), -1)
    for method, windows_of in (("marks", _marked), ("optimizer", _optimised)):
        for process, rows in host.processes():
            windows, copies = windows_of(host, process), host.process_of[host.copy_thread] == process
            step[rows] = _within(windows, host.call_ns[rows])
            copy_step[copies] = _within(windows, host.copy_call_ns[copies])
        if (step >= 0).any():
            return step, copy_step if host.recording.transfers.call_ns is not None else _copies(host, step), method
    for method, steps_of in (("graphs", _replayed), ("repetition", _repeated)):
        for _, rows in host.processes():
            if (queued := host.recording.correlation) is not None and queued[rows].min() > 0:
                rows = rows[np.argsort(queued[rows], kind="stable")]
            step[rows] = steps_of(host, rows)
        if (step >= 0).any():
            return step, _copies(host, step), method
    return step, np.full_like(copy_step, -1), None


def _within(windows: Windows, times: Ints) -> Ints:
    start, end, number = windows
    at = np.searchsorted(start, times, "right") - 1
    return np.where((times > NO_TIME) & (times <= np.append(end, NO_TIME)[at]), np.append(number, -1)[at], -1)


def _marked(host: Host, process: int) -> Windows:
    rows = host.named(STEP_MARK, process)
    numbers = np.array([int(host.name(row).partition("#")[2]) for row in rows], np.int64)
    return host.spans.start_ns[rows], host.spans.end_ns[rows], numbers


def _optimised(host: Host, process: int) -> Windows:
    """A step ends with the optimiser. Of several, that is the one that is called most often, and then last."""
    rows, nodes = host.named(OPTIMIZER_STEP, process), host.named(AUTOGRAD, process)
    in_autograd = (host.spans.start_ns[nodes], host.spans.end_ns[nodes], nodes)
    rows = rows[_within(in_autograd, host.spans.start_ns[rows]) < 0]  # not those that a hook calls for each parameter
    label, end = host.spans.label_id[rows], host.spans.end_ns[rows]
    if len(rows):
        rows = rows[label == label[np.lexsort((end, np.bincount(label)[label]))[-1]]]
    start, end = host.spans.start_ns[rows], host.spans.end_ns[rows]
    # A subclass that calls its parent's step gives two ranges of one name, one inside the other.
    end = end[start >= np.maximum.accumulate(np.append(NO_TIME, end))[:-1]]
    turns = _optimisers_in_turn(host, process, end)
    end = end[turns - 1 :: turns]
    return np.append(NO_TIME, end + 1)[:-1], end, np.arange(len(end)) + 1


def _optimisers_in_turn(host: Host, process: int, ends: Ints) -> int:
    """How many optimisers of one class take turns, as in a GAN. Each has other kernels before its call."""
    if len(ends) < 4:
        return 1
    rows = np.flatnonzero((host.process == process) & (host.call_ns > NO_TIME))
    rows = rows[np.argsort(host.call_ns[rows], kind="stable")]
    digests = running_digest(host.recording.name_id[rows])[np.r_[0, np.searchsorted(host.call_ns[rows], ends)]]
    work = np.unique(np.diff(digests), return_inverse=True)[1]
    turns = find_repeats(work)
    return turns.length if turns and len(set(work[turns.starts[0] :][: turns.length])) == turns.length <= 4 else 1


def _replayed(host: Host, rows: Ints) -> Ints:
    """A step begins with a replay. Where the program takes several graphs in turn, it has one replay of each."""
    replay = host.replay[rows]
    in_graph = np.flatnonzero(replay >= 0)
    if "graphs_not_expanded" in host.recording.provenance.flags:  # only the launches between the replays are there
        called = host.spans.start_ns[host.named(GRAPH_REPLAY, host.process[rows[0]])]
        starts = np.unique(np.searchsorted(np.maximum.accumulate(host.call_ns[rows]), called))
        if len(starts := starts[starts < len(rows)]) > 1:
            return _numbered(starts, 0, len(rows))
    if 2 * len(in_graph) < len(rows):
        return np.full(len(rows), -1)
    firsts = np.flatnonzero(np.diff(replay[in_graph], prepend=-1))
    digest = running_digest(host.recording.name_id[rows[in_graph]])
    graphs = np.unique(np.diff(digest[np.append(firsts, len(in_graph))]), return_inverse=True)[1]
    starts, sizes = in_graph[firsts], np.diff(firsts, append=len(in_graph))
    # A long run of one graph is a run of steps, even if such runs recur, as they do for each request.
    if (turns := find_repeats(graphs)) and turns.length > 1 and not _runs_of_steps(graphs, turns.starts, turns.length):
        return _numbered(starts[turns.starts], 0, len(rows))
    return _numbered(starts, sizes, len(rows))


def _runs_of_steps(graphs: Ints, starts: Ints, length: int) -> bool:
    """The pieces of a model include a first and a last one, each of which runs once per step."""
    return bool(np.count_nonzero(np.bincount(graphs[starts[0] : starts[0] + length]) == 1) < 2)


def _repeated(host: Host, rows: Ints) -> Ints:
    found = find_repeats(host.recording.name_id[rows])
    if not found or found.length < 2 or len(found.starts) > _MOST_REPEATS or _are_layers(host, rows, found):
        return np.full(len(rows), -1)
    step, time = _numbered(found.starts, found.length, len(rows)), host.recording.duration_ns[rows].astype(float)
    return step if 2 * time[step >= 0].sum() >= time.sum() else np.full(len(rows), -1)


def _are_layers(host: Host, rows: Ints, found: Repeats) -> bool:
    """Whether the repeats look like the layers of one pass through a model.

    They do if modules or ranges name different layers in them. They also do if other kernels come before and after
    them, and the host does not wait for the GPU between them.
    """
    r, (starts, length) = host.recording, found

    def layers_in(start: int) -> set[str]:
        first, last = host.call_ns[rows[[max(start - 1, 0), start + length - 1]]]
        spans = slice(*np.searchsorted(host.spans.start_ns, [first, last])) if first > NO_TIME else slice(0)
        in_process = host.process_of[host.spans.thread_id[spans]] == host.process[rows[0]]
        names = (host.spans.labels[i].name for i in set(host.spans.label_id[spans][in_process].tolist()))
        return {name for name in names if _LAYER.search(name)}

    one, other = map(layers_in, starts[-2:])
    if one and other:
        return one != other
    names, first, end = r.name_id[rows], starts[0], starts[-1] + length
    if any(np.isin(part, names[first : first + length]).all() for part in (names[:first], names[end:])):
        return False
    waits = host.spans.start_ns[host.named(_WAITS, host.process[rows[0]])]
    between = (waits > host.call_ns[rows[first]]) & (waits < host.call_ns[rows[end - 1]])
    return bool(between.sum() < len(starts) - 1)


def _numbered(starts: Ints, least: Ints | int, count: int) -> Ints:
    """The step of each of `count` launches. A step reaches to the next, unless that makes it twice as long as usual.

    Then it has the usual number of launches, or `least` if that is more.
    """
    lengths = np.diff(starts, append=count)
    usual = np.maximum(np.sort(lengths[:-1])[len(starts) // 2 - 1] if len(starts) > 1 else count, least)
    ends = starts + np.where(lengths < 2 * usual, lengths, usual)
    ends[-1] = min(ends[-1], starts[-1] + np.ravel(usual)[-1])
    return _within((starts, ends - 1, np.arange(len(starts)) + 1), np.arange(count))


def _copies(host: Host, step: Ints) -> Ints:
    """A copy between two launches with steps has the earlier one's step, or the later one's if it feeds the GPU."""
    r, moves = host.recording, host.recording.transfers
    found, feeds = np.full(len(moves), -1), np.char.endswith(moves.kind, "HtoD") | (moves.kind == "Memset")
    for device in set(moves.device.tolist()):
        launches, copies = r.device == device, moves.device == device
        at = np.searchsorted(r.start_ns[launches], moves.start_ns[copies])
        steps = np.pad(step[launches], 1, constant_values=-1)
        found[copies] = np.where(np.minimum(steps[at], steps[at + 1]) < 0, -1, steps[at + feeds[copies]])
    return found


def running_digest(items: Ints) -> NDArray[np.uint64]:
    """Sums such that `digest[b] - digest[a]` is equal for two stretches that hold the same items, in any order."""
    mixed = (items.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    for _ in range(2):
        mixed = (mixed ^ (mixed >> 31)) * np.uint64(0xBF58476D1CE4E5B9)
    return np.concatenate([np.zeros(1, np.uint64), mixed.cumsum()])


def find_repeats(items: Ints) -> Repeats | None:
    """Return the longest stretch whose repeats make up at least half of `items`, or None.

    The longest is taken because a step holds shorter repeats, the model's layers.
    """
    digest, best = running_digest(items), None
    for places in _anchors(items):
        _, first, counts = np.unique(np.diff(digest[places]), return_index=True, return_counts=True)
        usual = first[(counts * np.diff(places)[first]).argmax()]
        start, length = int(places[usual]), int(places[usual + 1] - places[usual])
        if (best and length <= best.length) or length * len(places) < _LEAST_SHARE * len(items):
            continue
        # The anchor may lie anywhere in the stretch, which begins where the items before it stop repeating.
        before = np.arange(start - 1, max(start - length, -1), -1)
        starts = places - np.append(items[before] == items[before + length], False).argmin()
        starts = np.r_[starts[0] - length, starts, starts[-1] + length]  # it may also lie between two repeats
        starts = starts[(starts >= 0) & (starts + length <= len(items))]
        starts = starts[digest[starts + length] - digest[starts] == np.diff(digest[[start, start + length]])]
        starts = starts[np.diff(starts, prepend=-length) >= length]
        if len(starts) > 1 and length * len(starts) >= _LEAST_SHARE * len(items):
            best = Repeats(starts, length)
    return best


def _anchors(items: Ints) -> Iterator[Ints]:
    """The places of some pairs of neighbours that occur more than once. One of them should occur once per repeat."""
    pairs = items[:-1] * (items.max() + 1) + items[1:]
    order = np.argsort(pairs, kind="stable")
    first = np.flatnonzero(np.diff(pairs[order], prepend=-1))
    counts = np.diff(first, append=len(pairs))
    for count in sorted(set(counts[counts > 1].tolist())):
        alike = first[counts == count]
        for at in alike[:: -(-len(alike) // _ANCHORS_PER_COUNT)]:
            yield order[at : at + count]
