"""Finds the steps of a loop that nothing marks, where the profile shows that they are no layers and no inner loop."""

import re
from functools import cached_property

import numpy as np

from tracegen.analysis.host import OPTIMIZER_STEP, Host
from tracegen.analysis.seams import Rounds, are_regular, between_seams, has_excursion
from tracegen.analysis.work import Work
from tracegen.traces.arrays import Ints, no_ints, rows_by

_WAITS = re.compile(r"(cuda|cu|hip)(Device|Stream|Event|Ctx)Synchronize|(cuda|hip)Memcpy(WithStream)?(_v\d+)?$")
_WAITS_FOR_ALL = re.compile(r"(cuda|cu|hip)(Device|Ctx)Synchronize")
"""A program does this to time its steps. A layer that needs a value waits only for its stream."""
_LAYER = re.compile(r"(layer|block|expert)s?[._ ]?\d", re.IGNORECASE)
_BETWEEN_PIECES = re.compile(r"attn|attention|fmha|flash|mla|_cache|[nr]ccl|all_?reduce", re.IGNORECASE)
"""The kernels at which servers cut a model into several graphs."""
_MOST_ROUNDS = 50_000
"""More are the inner loop of some algorithm, and too many to list as steps."""


class RoundFinder:
    """Looks for rounds in the work of a profile's processes."""

    def __init__(self, host: Host) -> None:
        self._host, self._spans = host, host.spans

    def find(self, work: Work) -> tuple[Rounds, str] | None:
        """The rounds of one process and what showed them, or None."""
        replayed = self._of_one_graph(work)
        found = replayed or self._of_modules(work) or self._between_seams(work)
        if not found or len(found.starts) > _MOST_ROUNDS or self._in_one_model(work, found):
            return None
        inside = found.numbers(len(work)) >= 0
        if not replayed and 2 * work.time_ns[inside].sum() < work.time_ns.sum():
            return None
        if np.isin(found.ends, self._updates(work)).all():
            return found, "optimizer"
        in_graphs = 2 * work.time_ns[inside & work.is_graph].sum() > work.time_ns[inside].sum()
        return found, "graphs" if replayed or in_graphs else "repetition"

    @cached_property
    def _modules(self) -> dict[int, Ints]:
        return self._host.by_process(self._host.outermost(self._host.where(lambda label: label.kind == "module")))

    @cached_property
    def _ranges(self) -> dict[int, Ints]:
        return self._host.by_process(self._host.outermost(self._host.ranges))

    @cached_property
    def _layers(self) -> dict[int, Ints]:
        return self._host.by_process(self._host.where(lambda label: _LAYER.search(label.name[:200])))

    @cached_property
    def _copies(self) -> dict[int, Ints]:
        """When each process called its copies to and from the GPU."""
        host, kind = self._host, self._host.recording.transfers.kind
        rows = np.flatnonzero(np.strings.endswith(kind, "HtoD") | np.strings.endswith(kind, "DtoH"))
        return {p: host.copy_call_ns[rows[at]] for p, at in rows_by(host.process_of[host.copy_thread[rows]]).items()}

    def _waits(self, work: Work, calls: re.Pattern[str] = _WAITS) -> Ints:
        return work.places(self._spans.start_ns[self._host.named(calls, work.process)])

    def _updates(self, work: Work) -> Ints:
        return work.places(self._spans.end_ns[self._host.named(OPTIMIZER_STEP, work.process)])

    def _of_one_graph(self, work: Work) -> Rounds | None:
        """A round per replay, where each graph that a program replays is its whole model."""
        if len(replays := np.flatnonzero(work.is_graph)) < 2:
            return None
        graph, waited = replays[0], np.diff(np.searchsorted(self._waits(work), replays, "right")).all()
        if np.ptp(work.item[replays]) and not (waited and _are_one_model(work, replays)):
            return None
        gaps = np.diff(replays)
        usual = int(np.sort(gaps)[(len(gaps) - 1) // 2])
        between = work.item[replays[(gaps == usual).argmax()] + np.arange(1, usual)]
        before, after = (
            not np.isin(part, between).all() for part in np.split(work.item, [replays[0], replays[-1] + 1])[::2]
        )
        if work.is_model[graph]:
            evident = waited or not (before and after)
        else:
            timed = work.name_id[graph] < 0 and self._timed_graph_is_model(work, replays, usual)
            evident = not after and (timed or (waited and usual == 1))
        if not evident and not work.has_loss[graph]:
            return None
        # A round begins with what is queued before every replay, such as the copy of its inputs.
        starts = self._with_preparation(work, replays, usual - 1)
        return _up_to_next(starts, usual, len(work))

    def _timed_graph_is_model(self, work: Work, replays: Ints, usual: int) -> bool:
        """Graphs without kernels are told from a model's pieces by their equal length and by what runs between them."""
        time, names = work.time_ns[replays], self._host.recording.names
        first = replays[(np.diff(replays) == usual).argmax()]
        between = slice(first + 1, first + usual)
        runs = np.unique(np.searchsorted(self._waits(work), replays, "right"), return_counts=True)[1]
        return bool(
            usual > 1
            and np.mean(time <= 1.5 * time.min()) > 0.5
            and 4 * work.time_ns[between].sum() <= time.min()
            and not any(_BETWEEN_PIECES.search(names[i][:400]) for i in work.name_id[between])
            and (len(runs) == 1 or runs.max() == 1 or np.ptp(runs) > 0)  # waits that recur end the steps
        )

    def _with_preparation(self, work: Work, starts: Ints, most: int) -> Ints:
        """Move `starts` back over the items that come before nearly all of them, up to a wait."""
        waited = np.isin(np.arange(len(work)), self._waits(work))
        for _ in range(min(most, starts[0], np.diff(starts).min() - 1)):
            if (work.item[starts - 1] == work.item[starts[0] - 1]).mean() < 0.9 or waited[starts[1:]].mean() > 0.5:
                break
            starts = starts - 1
        return starts

    def _of_modules(self, work: Work) -> Rounds | None:
        """A round per call of the model, where the same top-level modules are called in turn."""
        calls = self._modules.get(work.process, no_ints())
        label = self._spans.label_id[calls]
        if len(again := np.flatnonzero(label == label[:1])) < 2 or (label[again[1] :] != label[: -again[1]]).any():
            return None
        starts = work.places(self._spans.start_ns[calls[again]])
        lengths = np.diff(starts, append=len(work))
        inside = work.places(self._spans.end_ns[calls]) - work.places(self._spans.start_ns[calls])
        if not lengths.min() or 5 * inside.sum() < lengths.sum():  # a backward pass is in no module
            return None
        starts = self._with_preparation(work, starts, len(work) - starts[-1] - 1)
        rounds = Rounds(starts, np.append(starts[1:], len(work)))
        ends_alike = np.isin(work.item[starts[-1] :], work.item[starts[0] : starts[-1]]).all()
        regular = are_regular(rounds.ends - starts) and not has_excursion(work.item, rounds)
        return rounds if ends_alike and regular else None

    def _between_seams(self, work: Work) -> Rounds | None:
        """Rounds that are divided where the host waits, or where a range, a copy or a model's graph gives a hint."""
        waits = np.union1d(self._waits(work), self._updates(work))
        ranges = self._spans.start_ns[self._ranges.get(work.process, no_ints())]
        models = np.flatnonzero(work.is_model)
        hints = np.r_[work.places(np.append(ranges, self._copies.get(work.process, no_ints()))), models, models + 1]
        return between_seams(work, waits, self._waits(work, _WAITS_FOR_ALL), hints)

    def _in_one_model(self, work: Work, rounds: Rounds) -> bool:
        """Whether one call of a module holds several rounds, or modules and ranges name different layers in them."""
        spans, calls = self._spans, self._modules.get(work.process, no_ints())
        first, last = work.call_ns[[rounds.starts[-2], rounds.ends[-1] - 1]]
        if ((spans.start_ns[calls] <= first) & (spans.end_ns[calls] >= last)).any():
            return True
        layers = self._layers.get(work.process, no_ints())
        round_of = np.searchsorted(rounds.starts, work.places(spans.start_ns[layers]), "right")
        one, other = (set(spans.label_id[layers[round_of == len(rounds.starts) - i]].tolist()) for i in (0, 1))
        return bool(one and other and not one & other)


def _are_one_model(work: Work, replays: Ints) -> bool:
    """Whether different graphs are one model for different batches: of like size, and not taken in turns."""
    sizes, changes = np.bincount(work.item_of, minlength=len(work))[replays], np.diff(work.item[replays]) != 0
    return bool(work.is_model[replays].all() and sizes.max() <= 1.5 * sizes.min() and changes.mean() < 0.5)


def _up_to_next(starts: Ints, usual: int, count: int) -> Rounds:
    """A round reaches to the next, unless that makes it twice as long as usual."""
    lengths = np.diff(starts, append=count)
    lengths[-1] = min(lengths[-1], usual)
    return Rounds(starts, starts + np.where(lengths < 2 * usual, lengths, usual))
