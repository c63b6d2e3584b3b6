"""The table that ncu's CSV and console text are both parsed into, before it becomes a Recording."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tracegen.readers.ncu.limits import within
from tracegen.readers.ncu.names import NOT_METRICS, TEXTS, USED, WHOLES, base_unit, cycles_metric, metric_labelled
from tracegen.readers.ncu.numbers import MARKS, Numbers, under_each_mark
from tracegen.readers.source import refusal
from tracegen.traces.recording import Floats, Ints

EXPORT = "export it with `LC_ALL=C ncu --import REPORT.ncu-rep --csv --page raw --print-units base`"
ONLY_A_SUMMARY = (
    "it is a summary per kernel (--print-summary), which holds no launches",
    f"{EXPORT}, without --print-summary",
)
PROCESS = re.compile(r"\[(\d{1,12})\] .*@(\S*)")

_POSITIVE = re.compile(r"\(?\s*[1-9]")
_VALUES = "values (launches times metrics)"
LONGEST_NUMBER, _LONGEST_LABEL, _BYTES_PER_TEXT = 200, 1000, 200
_LABEL_AND_NAME = re.compile(r" \((\w+__[\w.]+)\)$")

Cell = tuple[str, str]
"""A value as the file prints it, and its unit. It is parsed once the file's decimal mark is known."""


class AllMetrics:
    """Every numeric metric in base units, under both decimal marks until the file's is known."""

    def __init__(self, path: Path) -> None:
        self._path, self._launches = path, 0
        self.count = 0
        """How many values it holds."""
        self._numbers = Numbers()
        self._cells: dict[tuple[str, str], array[float]] = defaultdict(lambda: array("d"))
        """By name and unit: rows of a launch's number, then its value under each decimal mark."""

    def add_launch(self) -> None:
        """Count a further launch, for which every metric will need a value."""
        self._launches += 1
        within(self._path, "launches", self._launches)
        self._check_size()

    def _check_size(self) -> None:
        within(self._path, "distinct metrics", len(self._cells))
        within(self._path, _VALUES, self._launches * len(self._cells))

    def add(self, launch: int, label: str, text: str, unit: str) -> None:
        """Add one cell of a launch, if it is a number. A second value under the same name is kept as `NAME #2`."""
        if not label or label in NOT_METRICS or not (readings := under_each_mark(text)):
            return
        self._numbers.observe(text, unit)
        unit, factor = base_unit(unit)
        name, row = metric_labelled(label, unit), [launch, readings[0] * factor, readings[1] * factor]
        if not math.isfinite(row[1] + row[2]):
            return
        cells, repeat = self._cells[name, unit], 1
        while cells and cells[-len(row)] == launch:
            if cells[-len(row) :].tolist() == row:
                return
            within(self._path, "values of one metric in one launch", repeat := repeat + 1)
            cells = self._cells[f"{name} #{repeat}", unit]
        if not cells:
            self._check_size()
        cells.fromlist(row)
        self.count += 1

    def collected(
        self, launches: Ints, count: int, mark: str | None
    ) -> tuple[dict[str, Floats], dict[str, str], list[str]]:
        """Return by name the values of these launches, out of `count`, and the units. Then the ambiguous metrics.

        Those lack values such as `1,234`, since neither `mark` nor the values settle the file's decimal mark.
        """
        metrics: dict[str, Floats] = {}
        units, ambiguous, mark = {}, [], mark or self._numbers.mark
        for (name, unit), cells in self._cells.items():
            name = f"{name} [{unit}]" if name in metrics else name
            launch, *readings = np.frombuffer(cells).reshape(-1, 1 + len(MARKS))[::-1].T  # so that the first wins
            settled = (readings[0] == readings[1]) | (mark is not None)
            if not settled.all():
                ambiguous.append(name)
            values = np.full(count, np.nan)
            values[launch[settled].astype(np.int64)] = readings[MARKS.index(mark or MARKS[0])][settled]
            if not np.isnan(values[launches]).all():
                metrics[name], units[name] = values[launches], unit
        return metrics, units, ambiguous


@dataclass(slots=True)
class Launch:
    """One profiled kernel launch: the cells that tracegen needs, by name, and the NVTX ranges around it."""

    cells: dict[str, Cell] = field(default_factory=dict)
    ranges: tuple[str, ...] = ()
    process: str = ""
    index: int = 0
    """Counts the launches in the order in which the file first names them."""
    host: str = ""
    cycles: dict[str, Cell] = field(default_factory=dict)
    """Elapsed cycles and their rates, by metric, for a file that has no durations."""
    is_kernel: bool | None = None
    """Whether it is one kernel and not a graph or a range, where a heading in console text says so."""

    def text(self, what: str) -> str:
        """Return the cell for a key of `TEXTS`, such as `name` or `grid`, or "" if the file has none."""
        return next((self.cells[name][0] for name in TEXTS[what] if name in self.cells), "")

    @property
    def kind(self) -> str:
        """`kernel`, or for a result that spans many kernels, `graph`, `range` or `cmdlist`.

        A kernel with such a name is told by its launch shape, which the others lack. A range has no stream either.
        """
        found = WHOLES.fullmatch(self.text("name"))
        if not found or self.is_kernel:
            return "kernel"
        kind = found[1].lower()
        signs = ("grid", "block", "grid_x", "block_x", *("stream",) * (kind == "range"))
        sign = next(filter(None, map(self.text, signs)), "")
        return "kernel" if self.is_kernel is None and _POSITIVE.match(sign) else kind


@dataclass
class Table:
    """The launches and metrics that have been parsed from one file so far."""

    path: Path
    rows: int = 0
    delimiters: int = 0
    """About how many rows and delimiters the file has, or 0 if that is unknown."""
    launches: dict[tuple[int, int, Hashable], Launch] = field(default_factory=dict)
    """By run, ID and `apart`. IDs start again in each run that was appended to a file, and may in each process."""
    numbers: Numbers = field(default_factory=Numbers)
    metrics: AllMetrics = field(init=False)
    process: str = ""
    """In console text, the process whose launches follow."""
    host: str = ""
    process_hosts: set[str] = field(default_factory=set)
    """The hosts in cells such as `[1678] python@host`. Unlike `Launch.host`, they do not tell processes apart."""
    cut_in_cycles: bool = False
    """Whether console text ends inside a value for `Launch.cycles`, which matters only if those are used."""

    def __post_init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Forget the launches so far."""
        self.launches, self.numbers, self.metrics = {}, Numbers(), AllMetrics(self.path)
        self._texts: dict[str, str] = {}
        self._bytes = 0

    def expect_columns(self, count: int) -> None:
        """Refuse a table with this many columns of values at its header, if the rest of the file is too large."""
        within(self.path, _VALUES, min(self.rows * count, self.delimiters))

    def held(self, text: str) -> str:
        """Return the one copy of a text that launches share."""
        if text not in self._texts:
            self._bytes += len(text) + _BYTES_PER_TEXT
            within(self.path, "bytes of distinct names and values", self._bytes)
        return self._texts.setdefault(text, text)

    def launch(self, run: int, number: int, apart: Hashable = None) -> Launch:
        """Return the launch with the ID `number` in that run of ncu, and add it if it is new.

        `apart` tells launches with the same ID from each other.
        """
        if (key := (run, number, apart)) not in self.launches:
            self.launches[key] = Launch(process=self.process, index=len(self.launches), host=self.host)
            self.metrics.add_launch()
        return self.launches[key]

    def number(self, name: str, text: str) -> float:
        """Return the value of a cell, or NaN for one such as `n/a`. Unreadable or ambiguous text is refused."""
        try:
            return self.numbers.parse(text[:LONGEST_NUMBER])
        except ValueError as error:
            raise refusal(self.path, f"the value {text[:40]!r} of {name} {error}", EXPORT) from None

    def keep(self, launch: Launch, name: str, text: str, unit: str) -> None:
        """Add a cell to the launch's metrics, if it is a number."""
        self.metrics.add(launch.index, _own_name(name), text[:LONGEST_NUMBER], unit[:_LONGEST_LABEL])

    def keep_rule(self, launch: Launch, prose: str) -> None:
        """Keep whether the speed-of-light rule blames the grid or latency, since its section prints no waves."""
        for words, is_small in (("kernel grid is too small", "1"), ("exhibits low compute throughput", "0")):
            if words in prose[:60]:
                self.keep(launch, "Small Grid", is_small, "")

    def put_ranges(self, launch: Launch, ranges: tuple[str, ...]) -> None:
        """Set the NVTX ranges around the launch, outermost first."""
        within(self.path, "nested NVTX ranges", len(ranges))
        launch.ranges = tuple(map(self.held, ranges))

    def put(self, launch: Launch, name: str, text: str, unit: str = "") -> None:
        """Store a cell if its name is in `USED`. If a name occurs twice, as `Grid Size` does, the first value stays."""
        name = _own_name(name)
        if unit or (name in USED and name != "CC"):
            self.numbers.observe(text[:LONGEST_NUMBER], unit)
        if name in USED and text and name not in launch.cells:
            launch.cells[self.held(name)] = self.held(text), self.held(unit)

    def put_cycles(self, launch: Launch, name: str, text: str, unit: str) -> bool:
        """Store a cell if it holds elapsed cycles or their rate, and say whether it does. The first value stays."""
        if text and (metric := cycles_metric(_own_name(name))):
            launch.cycles.setdefault(self.held(metric), (self.held(text[:LONGEST_NUMBER]), self.held(unit)))
            return True
        return False


def _own_name(name: str) -> str:
    """With `--print-metric-name label-name`, a metric is called `Label (name)`."""
    name = name[:_LONGEST_LABEL]
    return both[1] if name.endswith(")") and (both := _LABEL_AND_NAME.search(name)) else name
