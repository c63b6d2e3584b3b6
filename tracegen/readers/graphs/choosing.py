"""Chooses the captured graph of each replay, by what the files show and never by a guess."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from tracegen.readers.graphs.captured import Graph
from tracegen.readers.graphs.checks import Fit, Run, fit
from tracegen.readers.graphs.ranges import Size, padded
from tracegen.traces.replays import Pairing


class Replay(NamedTuple):
    """One launch of a graph."""

    run: int
    """An index into the distinct runs."""
    batch: Size | None
    place: tuple[int, int]
    process: str
    call_ns: int


Choice = tuple[Fit, ...] | Pairing
"""The graphs that a replay may be of, which all do the same work, or the reason why it has none."""


def choose(runs: Sequence[Run], replays: Sequence[Replay], graphs: Sequence[Graph], same_profile: bool) -> list[Choice]:
    """Choose for each replay, in the order of their calls. With `same_profile`, they share the graphs' clock."""
    by_length = defaultdict(list)
    for graph in graphs:
        by_length[len(graph.nodes)].append(graph)

    @cache
    def matching(run: int) -> Choice:
        tried = [fit(runs[run], graph) for graph in by_length[len(runs[run].kernels)]]
        reasons = [one for one in tried if isinstance(one, Pairing)]
        if Pairing.FORKED in reasons:  # that graph may be the right one
            return Pairing.FORKED
        return tuple(one for one in tried if isinstance(one, Fit)) or max(reasons, default=Pairing.COUNT)

    @cache
    def narrowed(run: int, batch: Size | None, place: tuple[int, int]) -> Choice:
        if isinstance(fits := matching(run), Pairing):
            return fits
        if batch and not (fits := _for_batch(fits, batch)):
            return Pairing.BATCH
        # Only passes with equally many graphs can be told apart by position.
        fits = tuple(one for one in fits if one.graph.place[1] != place[1] or one.graph.place == place)
        return fits or Pairing.AMBIGUOUS

    choices = [narrowed(replay.run, replay.batch, replay.place) for replay in replays]
    if same_profile:
        choices = _captured_before(replays, choices)
    return _one_run_each(runs, replays, _without_cut(runs, replays, choices))


def _for_batch(fits: Sequence[Fit], batch: Size) -> tuple[Fit, ...]:
    """A server pads a batch to its next graph. That graph must be no larger than one that the capture may lack."""
    sizes = [one.graph.size or (one.graph.rows if batch.in_tokens else None) for one in fits]
    least = min((size for size in sizes if size and batch.number <= size <= padded(batch.number)), default=None)
    return tuple(one for one, size in zip(fits, sizes, strict=True) if size in (least, None))


def _captured_before(replays: Sequence[Replay], choices: Sequence[Choice]) -> list[Choice]:
    """Keep the graphs that the replay's process had captured by then. What ran before them all is an older graph."""
    first: dict[tuple[str, int], int] = {}
    kept: list[Choice] = []
    for replay, fits in zip(replays, choices, strict=True):
        since = first.setdefault((replay.process, replay.run), replay.call_ns)
        if not isinstance(fits, Pairing):
            fits = tuple(x for x in fits if x.graph.process == replay.process and x.graph.end_ns <= replay.call_ns)
            fits = fits if any(one.graph.end_ns <= since for one in fits) else Pairing.EARLIER
        kept.append(fits)
    return kept


def _without_cut(runs: Sequence[Run], replays: Sequence[Replay], choices: Sequence[Choice]) -> list[Choice]:
    """A process's first replay may be the end of a longer graph, and its last the start. Only names rule that out."""
    kept = list(choices)
    for order, step in ((range(len(replays))[::-1], -1), (range(len(replays)), 1)):
        for i in {replays[i].process: i for i in order}.values():
            own, fits = runs[replays[i].run].kernels[::step], kept[i]
            is_part = any(len(run.kernels) > len(own) and run.kernels[::step][: len(own)] == own for run in runs)
            if not is_part or sum(replay.run == replays[i].run for replay in replays) > 1:
                continue
            if not isinstance(fits, Pairing) and not all(x.graph.is_named or x.graph.place[1] > 1 for x in fits):
                kept[i] = Pairing.CUT
    return kept


def _one_run_each(runs: Sequence[Run], replays: Sequence[Replay], choices: Sequence[Choice]) -> list[Choice]:
    """A graph always runs the same kernels for the same padded batch, so replays that differ are of two graphs."""

    def kind(replay: Replay, graph: Graph) -> tuple[int, int]:
        sized = not replay.batch or graph.size or (replay.batch.in_tokens and graph.rows)
        return kernels[replay.run], 0 if sized or not replay.batch else padded(replay.batch.number)

    numbers: dict[object, int] = {}
    kernels = [numbers.setdefault(tuple(sorted(run.kernels)), len(numbers)) for run in runs]
    kept = list(choices)
    for _ in range(2):  # the graphs that are taken in the first round may settle further replays
        users, graphs = defaultdict(set), defaultdict[str, set[Graph]](set)
        for replay, fits in zip(replays, kept, strict=True):
            if not isinstance(fits, Pairing) and len({one.graph.work for one in fits}) == 1:
                users[fits[0].graph.work].add(kind(replay, fits[0].graph))
                graphs[fits[0].graph.work].update(one.graph for one in fits)
        for i, (replay, fits) in enumerate(zip(replays, kept, strict=True)):
            if not isinstance(fits, Pairing):
                free = (x for x in fits if not users[x.graph.work] or kind(replay, x.graph) in users[x.graph.work])
                kept[i] = tuple(free) or Pairing.AMBIGUOUS

    def is_clear(fits: tuple[Fit, ...]) -> bool:
        work = fits[0].graph.work  # several ranks or files repeat a graph, and add none
        most = max(Counter(graph.process for graph in graphs[work]).values(), default=0)
        return all(one.graph.work == work for one in fits) and 0 < len(users[work]) <= most

    return [x if isinstance(x, Pairing) or is_clear(x) else Pairing.AMBIGUOUS for x in kept]
