"""What every text form is parsed into: for each launch, the cells that we use, still as text."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tracegen.errors import InputError
from tracegen.readers.ncu.names import TEXTS, USED
from tracegen.readers.ncu.numbers import Numbers
from tracegen.readers.source import refusal

EXPORT = "export it with `LC_ALL=C ncu --import REPORT.ncu-rep --csv --page raw --print-units base`"

_LABEL_AND_NAME = re.compile(r" \((\w+__[\w.]+)\)$")


class Cell(NamedTuple):
    text: str
    unit: str


@dataclass
class Launch:
    cells: dict[str, Cell] = field(default_factory=dict)
    ranges: tuple[str, ...] = ()

    def text(self, what: str) -> str:
        """One of `TEXTS`, or blank."""
        return next((self.cells[name].text for name in TEXTS[what] if name in self.cells), "")


@dataclass
class Table:
    path: Path
    launches: dict[tuple[int, int], Launch] = field(default_factory=dict)
    """By run and ID. A file to which several runs were appended counts its IDs again in each."""
    numbers: Numbers = field(default_factory=Numbers)

    def launch(self, run: int, number: int) -> Launch:
        return self.launches.setdefault((run, number), Launch())

    def put(self, launch: Launch, name: str, text: str, unit: str = "") -> None:
        """Keep a cell if we use it. The first of a name wins: `Grid Size` is a column, and then a metric."""
        if name.endswith(")") and (both := _LABEL_AND_NAME.search(name)):
            name = both[1]
        if unit or (name in USED and name != "CC"):
            self.numbers.observe(text, unit)
        if name in USED and text:
            launch.cells.setdefault(name, Cell(text, unit))


def only_a_summary(path: Path) -> InputError:
    cause = "it is a summary per kernel (--print-summary), which holds no launches"
    return refusal(path, cause, f"{EXPORT}, without --print-summary")
