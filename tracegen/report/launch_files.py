"""Writes `launches.csv`, `kernels.csv` and `perfetto.json`, quickly enough for millions of launches.

The first and the last are large and can be made again from the profile, so they are written without `fsync`.
"""

import heapq
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracegen.analysis.communication import communicating_copies
from tracegen.analysis.idle import unrecorded_gaps
from tracegen.analysis.intervals import Intervals
from tracegen.analysis.limits import Limit
from tracegen.labels.demangling import short_name
from tracegen.labels.taxonomy import L2
from tracegen.readers.values import Numbering
from tracegen.system.files import csv_texts, staged, write_csv
from tracegen.traces.arrays import Ints
from tracegen.traces.launches import COLUMNS, PHASES, ROWS, SOURCES, SURE_OF, Launches, rows_of

_ROWS_AT_ONCE, _LINES_AT_ONCE = 1 << 16, 1 << 10
_DECIMALS = np.array([b".%03d" % ns for ns in range(1000)], object)


def write_launches(path: Path, launches: Launches) -> None:
    """Write the values of `launches.rows()`, a row per launch."""
    r, schedule, origin = launches.recording, launches.schedule, launches.recording.start_ns.min()
    shown, shown_l2, guesses = launches.shown, launches.shown_l2, launches.guesses
    distinct = Numbering[tuple[str, ...]]()
    place_id, places = distinct.of(launches.places()), csv_texts(distinct)
    # An index of -1 finds the empty cell at the end.
    names, l1, l2, sure_of, sources, phases = map(
        _cells, (r.names, (*ROWS, ""), (*L2, ""), SURE_OF, SOURCES, (*PHASES, ""))
    )
    with staged(path) as partial, partial.open("wb") as stream:
        stream.write(csv_texts([COLUMNS])[0] + b"\r\n")
        for first in range(0, len(r), _ROWS_AT_ONCE):
            at = slice(first, first + _ROWS_AT_ONCE)
            numbers = (r.start_ns[at] - origin, r.end_ns[at] - r.start_ns[at], r.device[at], r.stream[at])
            texts = (
                _texts_at(names, r.name_id[at]),
                _texts_at(places, place_id[r.context_id[at]]),
                _texts_at(l1, shown[at]),
                _texts_at(l2, shown_l2[at]),
                _numbers(launches.confidence[at].round(4)),
                np.where(launches.l2[at] >= 0, _numbers(launches.l2_confidence[at].round(4)), b""),
                _texts_at(sure_of, launches.sure_of[at]),
                _texts_at(sources, launches.source[at]),
                np.where(schedule.step[at] >= 0, _numbers(schedule.step[at]), b""),
                _texts_at(phases, schedule.phase[at]),
                _texts_at(l1, guesses[0, at]),
                _texts_at(l2, guesses[1, at]),
            )
            stream.writelines(
                _lines(b",".join([b"%d"] * len(numbers) + [b"%b"] * len(texts)) + b"\r\n", *numbers, *texts)
            )


def write_kernels(path: Path, rows: Sequence[Limit]) -> None:
    """Write the summary's `limits`, if it has any."""
    if rows:
        write_csv(path, list(rows[0]), ([*map(_flat, row.values())] for row in rows))


def _flat(value: Any) -> Any:
    """Sizes as `128x1x1`, and named amounts as `long_scoreboard=0.62 wait=0.1`."""
    if isinstance(value, dict):
        return " ".join(f"{name}={amount}" for name, amount in value.items())
    return "x".join(map(str, value)) if isinstance(value, list) else value


def _cells(values: Iterable[Any]) -> list[bytes]:
    return csv_texts([value] for value in values)


def _numbers(values: NDArray[Any]) -> NDArray[np.object_]:
    distinct, index = np.unique(values, return_inverse=True)
    return _texts_at(_cells(distinct.tolist()), index)


def write_perfetto(path: Path, launches: Launches, simulated: bool) -> None:
    """Write a trace for Perfetto, with a track of classes and a track per stream for each GPU.

    Slices on one track must not overlap in part, so the track of classes shows the kernel that started last, and
    kernels that overlap on one stream go to a further track. Perfetto shows a process's main thread first, so the track
    of classes has the process's own id. With `simulated`, each GPU's title says so.
    """
    r = launches.recording
    origin = min(part.start_ns.min() for part in (r, r.transfers, r.graphs) if len(part))
    devices = np.unique(np.concatenate([r.device, r.transfers.device, r.graphs.device]))
    gaps, talks = unrecorded_gaps(launches), communicating_copies(launches)
    with staged(path) as partial, partial.open("wb") as stream:
        stream.write(b'{"displayTimeUnit":"ns","traceEvents":[')
        for pid, device in enumerate(devices.tolist(), 1):
            title = f"GPU {device}" + " (simulated)" * simulated
            stream.write(b",\n" * (pid > 1) + _name("process_name", pid, pid, title))
            stream.writelines(_events(launches, device, pid, origin, gaps[:2, gaps[2] == device] - origin, talks))
        stream.write(b"]}\n")


def _name(kind: str, pid: int, tid: int, name: str) -> bytes:
    return json.dumps({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}}).encode()


def _events(
    launches: Launches, device: int, pid: int, origin: int, unrecorded: Ints, talks: NDArray[np.bool_]
) -> Iterator[bytes]:
    """The text of one GPU's events, each after a comma. `talks` says which of all copies are communication."""
    r = launches.recording
    moves, graphs = (part.take(part.device == device) for part in (r.transfers, r.graphs))
    rows, talks = np.flatnonzero(r.device == device), talks[r.transfers.device == device]
    start, end, shown = r.start_ns[rows] - origin, r.end_ns[rows] - origin, launches.shown[rows]
    yield b",\n" + _name("thread_name", pid, pid, "classes")
    further = {"unsure": (graphs.start_ns - origin, graphs.end_ns - origin), "unrecorded": tuple(unrecorded)}
    if talks.any():
        busy = Intervals.of(start, end).joined(Intervals.of(*further["unsure"]))
        further["communication"] = Intervals.of(moves.start_ns[talks] - origin, moves.end_ns[talks] - origin).without(
            busy
        )
    slices = [[start, end, shown], *([*x, np.full(len(x[0]), ROWS.index(name))] for name, x in further.items())]
    begins, ends, row = _class_slices(np.hstack(slices))
    del slices
    yield from _slices(pid, np.full(len(row), pid), begins, ends, _texts_at(_quoted(ROWS), row))
    del begins, ends, row

    tracks = _Tracks(first=pid + 1)
    tid = tracks.place_all("stream {}", r.stream[rows], start, end)
    names = _texts_at(_quoted(map(short_name, r.names)), r.name_id[rows])
    args = [f',"args":{{"class":"{name}","source":"{by}"}}'.encode() for name in (*ROWS, *L2) for by in SOURCES]
    fine = launches.shown_l2[rows]
    which = np.where(fine >= 0, len(ROWS) + fine, shown) * len(SOURCES) + launches.source[rows] % len(SOURCES)
    yield from _slices(pid, tid, start, end, names, _texts_at(args, which))

    for title, part, row in (
        ("graphs", graphs, np.full(len(graphs), ROWS.index("unsure"))),
        ("copies", moves, np.where(talks, ROWS.index("communication"), -1)),
    ):
        start, end = part.start_ns - origin, part.end_ns - origin
        kinds, kind_id = np.unique(part.kind, return_inverse=True)
        tid = tracks.place_all(title, np.zeros_like(start), start, end)
        args = [*(f',"args":{{"class":"{name}"}}'.encode() for name in ROWS), b""]
        yield from _slices(pid, tid, start, end, _texts_at(_quoted(kinds.tolist()), kind_id), _texts_at(args, row))
    yield from (b",\n" + _name("thread_name", pid, tid, title) for tid, title in tracks.titles.items())


def _quoted(names: Iterable[str]) -> list[bytes]:
    return [json.dumps(name).encode() for name in names]


def _slices(pid: int, tid: Ints, start: Ints, end: Ints, *texts: NDArray[np.object_]) -> Iterator[bytes]:
    """`texts` are the JSON of the name, and of any further keys. Times come from integers, to keep each nanosecond."""
    place = f',\n{{"ph":"X","pid":{pid},"tid":%d,"ts":%d%b,"dur":%d%b,"name":'.encode()
    times = [part for ns in (start, end - start) for part in (ns // 1000, _DECIMALS[ns % 1000])]
    return _lines(place + b"%b" * len(texts) + b"}", tid, *times, *texts)


def _alone(start: Ints, end: Ints) -> NDArray[np.bool_]:
    """Of slices in start order, those that overlap no other. Most do not, and need no loop in Python."""
    apart = np.ones(len(start) + 1, bool)
    apart[1:-1] = np.maximum.accumulate(end)[:-1] <= start[1:]
    return apart[:-1] & apart[1:]


def _class_slices(slices: Ints) -> Ints:
    """Cut [3, slices], their start, end and row, to those on the track of classes."""
    slices = slices[:, np.argsort(slices[0], kind="stable")]
    start, end, _ = slices
    alone = _alone(start, end)
    cut = np.fromiter(chain.from_iterable(_uppermost(rows_of(*slices[:, ~alone]))), np.int64).reshape(-1, 3).T
    slices = np.hstack([slices[:, alone & (start < end)], cut])
    return slices[:, np.argsort(slices[0], kind="stable")]


def _uppermost(slices: Iterable[tuple[int, ...]]) -> Iterator[tuple[int, int, int]]:
    """Cuts slices, in start order, to the times at which each is the open one that started last."""
    stack: list[tuple[int, int]] = []
    now = 0
    for start, end, row in chain(slices, [(2**63, 2**63, 0)]):
        while stack and now < start:
            until, top = stack[-1]
            if until > now:
                yield now, min(until, start), top
                now = min(until, start)
            if until <= start:
                stack.pop()
        stack.append((end, row))
        now = start


class _Tracks:
    """Gives slices, in start order, the first track of their title that is free."""

    def __init__(self, first: int) -> None:
        self._first = first
        self.titles: dict[int, str] = {}
        self._busy: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._free: dict[str, list[int]] = defaultdict(list)

    def place_all(self, title: str, group: Ints, start: Ints, end: Ints) -> Ints:
        """The track of each slice. A slice's title is `title` formatted with its group."""
        _, first, group_id = np.unique(group, return_index=True, return_inverse=True)
        alone, tid = np.zeros(len(group), bool), np.zeros(len(group), np.int64)
        for rows in np.split(np.argsort(group_id, kind="stable"), np.bincount(group_id).cumsum()):
            alone[rows] = _alone(start[rows], end[rows])
        alone[first] = False  # it opens the track on which those lie that are alone
        others = rows_of(group[~alone], start[~alone], end[~alone])
        tid[~alone] = [self._place(title.format(key), begins, ends) for key, begins, ends in others]
        return np.where(alone, tid[first][group_id], tid)

    def _place(self, title: str, start: int, end: int) -> int:
        busy, free = self._busy[title], self._free[title]
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        tid = heapq.heappop(free) if free else self._first + len(self.titles)
        self.titles[tid] = title
        heapq.heappush(busy, (end, tid))
        return tid


def _lines(template: bytes, *columns: NDArray[Any]) -> Iterator[bytes]:
    """Yield `template % row` for the rows of these columns, many rows at a time."""
    for first in range(0, len(columns[0]), _LINES_AT_ONCE):
        cells = np.stack([column[first : first + _LINES_AT_ONCE] for column in columns], 1, dtype=object)
        yield template * len(cells) % tuple(cells.ravel().tolist())


def _texts_at(texts: Sequence[bytes], index: NDArray[np.integer]) -> NDArray[np.object_]:
    """Return the column of `texts[i]` for each `i` of `index`. The texts are not copied."""
    return np.array(texts, object)[index]
