"""Writes `launches.csv`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracegen.labels.taxonomy import L2
from tracegen.report.lines import lines, texts_at
from tracegen.system.files import atomic_write, csv_texts
from tracegen.traces.launches import CLASSES, COLUMNS, PHASES, SOURCES, SURE_OF, Launches

_ROWS_AT_ONCE = 1 << 16


def write_launches(path: str | Path, launches: Launches) -> None:
    """Write the values of `launches.rows()`, a row per launch."""
    r, schedule, origin = launches.recording, launches.schedule, launches.recording.start_ns.min()
    places = csv_texts(launches.places())
    # An index of -1 finds the empty cell at the end.
    names, l1, l2, sure_of, sources, phases = map(
        _cells, (r.names, CLASSES, (*L2, ""), SURE_OF, SOURCES, (*PHASES, ""))
    )
    with atomic_write(path) as stream:
        stream.write(csv_texts([COLUMNS])[0] + b"\r\n")
        for first in range(0, len(r), _ROWS_AT_ONCE):
            at = slice(first, first + _ROWS_AT_ONCE)
            numbers = (r.start_ns[at] - origin, r.end_ns[at] - r.start_ns[at], r.device[at], r.stream[at])
            texts = (
                texts_at(names, r.name_id[at]),
                texts_at(places, r.context_id[at]),
                texts_at(l1, launches.l1[at]),
                texts_at(l2, launches.l2[at]),
                _numbers(launches.confidence[at].round(4)),
                np.where(launches.l2[at] >= 0, _numbers(launches.l2_confidence[at].round(4)), b""),
                texts_at(sure_of, launches.sure_of[at]),
                texts_at(sources, launches.source[at]),
                np.where(schedule.step[at] >= 0, _numbers(schedule.step[at]), b""),
                texts_at(phases, schedule.phase[at]),
            )
            stream.writelines(
                lines(b",".join([b"%d"] * len(numbers) + [b"%b"] * len(texts)) + b"\r\n", *numbers, *texts)
            )


def _cells(values: Iterable[Any]) -> list[bytes]:
    return csv_texts([value] for value in values)


def _numbers(values: NDArray[Any]) -> NDArray[np.object_]:
    distinct, index = np.unique(values, return_inverse=True)
    return texts_at(_cells(distinct.tolist()), index)
