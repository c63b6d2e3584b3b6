"""Writes launches in the JSON trace format that Perfetto opens.

Slices on one track must not overlap in part, so the track of classes shows the kernel that started last, and
kernels that overlap on one stream go to a further track. Perfetto shows a process's main thread first, so the track of
classes has the process's own id.
"""

import heapq
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from tracegen.files import atomic_write
from tracegen.labels.demangling import short_name
from tracegen.labels.taxonomy import L2
from tracegen.traces.launches import ROWS, SOURCES, Launches, rows_of


def write_perfetto(path: str | Path, launches: Launches, simulated: bool) -> None:
    """Write labelled launches to `path`, with a track of classes and a track per stream for each GPU.

    With `simulated`, each GPU's title says so.
    """
    r = launches.recording
    origin = min(r.start_ns.min(), r.transfers.start_ns.min(initial=r.start_ns.min()))
    with atomic_write(Path(path)) as stream:
        stream.write(b'{"displayTimeUnit":"ns","traceEvents":[')
        for pid, device in enumerate(np.union1d(r.device, r.transfers.device).tolist(), 1):
            title = f"GPU {device}" + " (simulated)" * simulated
            stream.write((",\n" * (pid > 1) + _name("process_name", pid, pid, title)).encode())
            stream.writelines(f",\n{event}".encode() for event in _events(launches, device, pid, origin))
        stream.write(b"]}\n")


def _name(kind: str, pid: int, tid: int, name: str) -> str:
    return json.dumps({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}})


def _slice(pid: int, tid: int, start: int, end: int, name: str, args: str = "") -> str:
    """`name` is JSON text. Times are written from integers, so that they keep every nanosecond."""
    times = f'"ts":{start // 1000}.{start % 1000:03},"dur":{(end - start) // 1000}.{(end - start) % 1000:03}'
    return f'{{"ph":"X","pid":{pid},"tid":{tid},{times},"name":{name}{args}}}'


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


def _events(launches: Launches, device: int, pid: int, origin: int) -> Iterator[str]:
    r, moves = launches.recording, launches.recording.transfers
    own = np.flatnonzero(r.device == device)
    start, end, shown = r.start_ns[own] - origin, r.end_ns[own] - origin, launches.shown[own]
    yield _name("thread_name", pid, pid, "classes")
    for begins, ends, row in _uppermost(rows_of(start, end, shown)):
        yield _slice(pid, pid, begins, ends, f'"{ROWS[row]}"')

    tracks = _Tracks(first=pid + 1)
    names = [json.dumps(short_name(name)) for name in r.names]
    fine = launches.shown_l2[own]
    for begins, ends, stream, name, row, l2, found_by in rows_of(
        start, end, r.stream[own], r.name_id[own], shown, fine, launches.source[own]
    ):
        args = f',"args":{{"class":"{L2[l2] if l2 >= 0 else ROWS[row]}","source":"{SOURCES[found_by]}"}}'
        yield _slice(pid, tracks.place(f"stream {stream}", begins, ends), begins, ends, names[name], args)
    for i in np.flatnonzero(moves.device == device):
        begins, ends = int(moves.start_ns[i] - origin), int(moves.end_ns[i] - origin)
        yield _slice(pid, tracks.place("copies", begins, ends), begins, ends, json.dumps(str(moves.kind[i])))
    yield from (_name("thread_name", pid, tid, title) for tid, title in tracks.titles.items())


class _Tracks:
    """Gives slices, in start order, the first track of their title that is free."""

    def __init__(self, first: int) -> None:
        self._first = first
        self.titles: dict[int, str] = {}
        self._busy: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._free: dict[str, list[int]] = defaultdict(list)

    def place(self, title: str, start: int, end: int) -> int:
        busy, free = self._busy[title], self._free[title]
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        tid = heapq.heappop(free) if free else self._first + len(self.titles)
        self.titles[tid] = title
        heapq.heappush(busy, (end, tid))
        return tid
