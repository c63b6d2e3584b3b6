"""The table that ncu's CSV and console text are both parsed into, before it becomes a Recording."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tracegen.readers.ncu.all_metrics import AllMetrics
from tracegen.readers.ncu.names import TEXTS, USED, cycles_metric
from tracegen.readers.ncu.numbers import Numbers
from tracegen.readers.source import refusal
from tracegen.system.errors import InputError

EXPORT = "export it with `LC_ALL=C ncu --import REPORT.ncu-rep --csv --page raw --print-units base`"

_LABEL_AND_NAME = re.compile(r" \((\w+__[\w.]+)\)$")


class Cell(NamedTuple):
    """A value as the file prints it, with its unit. It is parsed once the file's decimal mark is known."""

    text: str
    unit: str


@dataclass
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

    def text(self, what: str) -> str:
        """Return the cell for a key of `TEXTS`, such as `name` or `grid`, or "" if the file has none."""
        return next((self.cells[name].text for name in TEXTS[what] if name in self.cells), "")


@dataclass
class Table:
    """The launches and metrics that have been parsed from one file so far."""

    path: Path
    launches: dict[tuple[int, int, Hashable], Launch] = field(default_factory=dict)
    """By run, ID and `apart`. IDs start again in each run that was appended to a file, and may in each process."""
    numbers: Numbers = field(default_factory=Numbers)
    metrics: AllMetrics = field(default_factory=AllMetrics)
    process: str = ""
    """In console text, the process whose launches follow."""
    host: str = ""
    cut_in_cycles: bool = False
    """Whether console text ends inside a value for `Launch.cycles`, which matters only if those are used."""

    def launch(self, run: int, number: int, apart: Hashable = None) -> Launch:
        """Return the launch with the ID `number` in that run of ncu, and add it if it is new.

        `apart` tells launches with the same ID from each other.
        """
        new = Launch(process=self.process, index=len(self.launches), host=self.host)
        return self.launches.setdefault((run, number, apart), new)

    def keep(self, launch: Launch, name: str, text: str, unit: str) -> None:
        """Add a cell to the launch's metrics, if it is a number."""
        self.metrics.add(launch.index, _own_name(name), text, unit)

    def put(self, launch: Launch, name: str, text: str, unit: str = "") -> None:
        """Store a cell if its name is in `USED`. If a name occurs twice, as `Grid Size` does, the first value stays."""
        name = _own_name(name)
        if unit or (name in USED and name != "CC"):
            self.numbers.observe(text, unit)
        if name in USED and text:
            launch.cells.setdefault(name, Cell(text, unit))

    def put_cycles(self, launch: Launch, name: str, text: str, unit: str) -> bool:
        """Store a cell if it holds elapsed cycles or their rate, and say whether it does. The first value stays."""
        if text and (metric := cycles_metric(_own_name(name))):
            launch.cycles.setdefault(metric, Cell(text, unit))
            return True
        return False


def _own_name(name: str) -> str:
    """With `--print-metric-name label-name`, a metric is called `Label (name)`."""
    return both[1] if name.endswith(")") and (both := _LABEL_AND_NAME.search(name)) else name


def only_a_summary(path: str | Path) -> InputError:
    """Make the error for the output of `--print-summary`, which lists no single launches."""
    cause = "it is a summary per kernel (--print-summary), which holds no launches"
    return refusal(path, cause, f"{EXPORT}, without --print-summary")
