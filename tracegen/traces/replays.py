"""The replays of CUDA graphs in a Recording, and how their pairing with a capture went."""

import re
from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from typing import TypedDict

import numpy as np

from tracegen.system.wording import counted
from tracegen.traces.arrays import Ints, Thread, rows_by
from tracegen.traces.recording import Recording

GRAPH_REPLAY = re.compile(r"(cuda|cu|hip)GraphLaunch")
CAPTURED = Thread("-2", "-2")
"""The thread, of no real process, on which the captured calls of each paired replay are spans of a few nanoseconds."""


class Pairing(IntEnum):
    """The values of `Recording.pairing`, which are stored."""

    NO_CAPTURE = 0
    PAIRED = 1
    COUNT = 2
    NAMES = 3
    GRIDS = 4
    FORKED = 5
    BATCH = 6
    AMBIGUOUS = 7
    CUT = 8
    EARLIER = 9


_REASONS = {
    "count": "no captured graph has that number of kernels and copies",
    "names": "the captured graphs of that length launch other kernels",
    "grids": "the captured graphs launch these kernels with other grids",
    "forked": "the graph runs on several streams, and the capture does not show which call made which kernel",
    "batch": "the step's batch is not that of a matching capture",
    "ambiguous": "the files do not show which of several like graphs ran",
    "cut": "at the profile's start or end, a short graph cannot be told from a part of a longer one",
    "earlier": "the graph was captured before the profile began; give that capture as capture=FILE",
}


class Replays(TypedDict):
    """How many replays have kernels in the file, how many of them were paired, and the others by reason."""

    count: int
    paired: int
    unpaired: dict[str, int]


def replays_of(r: Recording) -> list[Ints]:
    """The launches of each replay, in the order of the replays' calls."""
    s = r.spans
    labels = [i for i, (kind, name) in enumerate(s.labels) if kind == "api" and GRAPH_REPLAY.match(name)]
    if not labels or r.call_ns is None or r.thread_id is None:
        return []
    spans = np.flatnonzero(np.isin(s.label_id, labels))
    rows = np.flatnonzero(np.isin(r.call_ns, s.start_ns[spans]))
    calls, found = set(zip(s.start_ns[spans].tolist(), s.thread_id[spans].tolist(), strict=True)), []
    times, rank = np.unique(r.call_ns[rows], return_inverse=True)
    for key, at in rows_by(rank * len(r.threads) + r.thread_id[rows]).items():
        if (int(times[key // len(r.threads)]), key % len(r.threads)) in calls:
            found.append(rows[at])
    return found


def paired_launches(r: Recording) -> int:
    """How many launches have their context from a capture."""
    return 0 if r.pairing is None else int(np.count_nonzero(r.pairing == Pairing.PAIRED))


def describe_replays(r: Recording) -> Replays | None:
    """Count the replays. None if the file lists the kernels of none."""
    if not (replays := replays_of(r)):
        return None
    codes = Counter(0 if r.pairing is None else int(r.pairing[rows[0]]) for rows in replays)
    paired = codes.pop(Pairing.PAIRED, 0)
    return {
        "count": len(replays),
        "paired": paired,
        "unpaired": {Pairing(code).name.lower(): count for code, count in codes.most_common()},
    }


def on_replays(replays: Replays) -> Iterator[str]:
    """Yield a sentence on the paired replays, and one for each reason why others are not."""
    count, paired = replays["count"], replays["paired"]
    if paired:
        yield f"Paired {paired:,} of {counted(count, 'CUDA graph replay')} with the operators that were captured."
    for reason, number in replays["unpaired"].items():
        some = counted(number, "CUDA graph replay")
        if reason == "no_capture":
            yield (
                f"The operators inside {some} are unknown. "
                "To get them, record the graphs' capture with the PyTorch profiler, and give capture=FILE."
            )
        else:
            yield f"{some} {'is' if number == 1 else 'are'} unpaired: {_REASONS[reason]}."
