"""Collects every numeric metric of a file, in base units. An unreadable value is skipped, and is never an error."""

import itertools
import math
import re
from array import array
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tracegen.readers.ncu.names import NOT_METRICS, base_unit, metric_labelled
from tracegen.readers.ncu.numbers import MARKS, Numbers, under_each_mark
from tracegen.traces.recording import Floats, Ints

_LIST = re.compile(r"[^({]*,\s")
"""Such as `1, 128, 128`, which without its spaces would pass for one number."""


class Collected(NamedTuple):
    """A file's metrics by name: one value per launch, and the unit."""

    values: dict[str, Floats]
    units: dict[str, str]
    ambiguous: list[str]
    """Metrics that lack values such as `1,234`, because the file does not settle its decimal mark."""


class AllMetrics:
    """Gathers values while a file is parsed. Each is kept under both decimal marks until the file's is known."""

    def __init__(self) -> None:
        self._numbers = Numbers()
        self._cells: dict[tuple[str, str], array[float]] = defaultdict(lambda: array("d"))
        """By name and unit: rows of a launch's number, then its value under each decimal mark."""

    def add(self, launch: int, label: str, text: str, unit: str) -> None:
        """Add one cell of a launch, if it is a number. A second value under the same name is kept as `NAME #2`."""
        if not label or label in NOT_METRICS or not (readings := under_each_mark(text)) or _LIST.match(text):
            return
        self._numbers.observe(text, unit)
        unit, factor = base_unit(unit)
        name, row = metric_labelled(label, unit), array("d", [launch, readings[0] * factor, readings[1] * factor])
        if not math.isfinite(sum(row)):
            return
        for repeat in itertools.count(1):
            cells = self._cells[f"{name} #{repeat}" if repeat > 1 else name, unit]
            if not cells or cells[-len(row)] != launch:
                cells.extend(row)
            if cells[-len(row) :] == row:
                return

    def collected(self, launches: Ints, count: int, mark: str | None) -> Collected:
        """Return the metrics of the launches with these indices, in a file that has `count` launches.

        `mark` is the file's decimal mark, or None to infer it from the values.
        """
        result, mark = Collected({}, {}, []), mark or self._numbers.mark
        for (name, unit), cells in self._cells.items():
            name = f"{name} [{unit}]" if name in result.values else name
            launch, *readings = np.frombuffer(cells).reshape(-1, 1 + len(MARKS))[::-1].T  # so that the first wins
            settled = (readings[0] == readings[1]) | (mark is not None)
            if not settled.all():
                result.ambiguous.append(name)
            values = np.full(count, np.nan)
            values[launch[settled].astype(np.int64)] = readings[MARKS.index(mark or MARKS[0])][settled]
            if not np.isnan(values[launches]).all():
                result.values[name], result.units[name] = values[launches], unit
        return result
