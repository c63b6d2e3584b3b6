"""Parses CSV: the raw page, the details page, and the GUI's export, which may be transposed."""

import csv
import re
from collections.abc import Iterable, Iterator

from tracegen.readers.ncu.names import TEXTS
from tracegen.readers.ncu.numbers import whole_number
from tracegen.readers.ncu.table import EXPORT, Launch, Table, only_a_summary
from tracegen.readers.source import cut_short, refusal
from tracegen.system.text import delimiter_of

_ROW_START = re.compile(r'"(?:\d+|ID)","(?:\d+|Process ID)",')
_HEADER = re.compile("|".join(TEXTS["name"]))
_DELIMITERS = "\t;,"
"""Without `|`, so that a table which the profiled program prints is not taken for ncu's."""
_TRANSPOSED = re.compile(rf'\s*"?ID"?[{_DELIMITERS}] *"?\d')
_NAME_AND_UNIT = re.compile(r"(.*) \[([^\[\]]*)\]")
_QUOTED = re.compile(r'"(.*?)"(?=\s|$)')
_STACK = "Push/Pop_Range"
_NVTX_FIELDS = 6
_PROCESS_COLUMNS, _PROCESS = ("Process ID", "Process"), re.compile(r"\[?(\d{1,12})")
_HOST = "Host Name"
_OF_THE_LAUNCH = (*_PROCESS_COLUMNS, _HOST, "Device")
_METRIC_COLUMNS = ("Metric Name", "Metric Value", "Metric Unit")


def is_header(line: str) -> bool:
    """Say whether this line is the header of one of ncu's CSV layouts."""
    return bool(_TRANSPOSED.match(line) or _header(line))


def parse(table: Table, first: str, lines: Iterator[str]) -> None:
    """Add launches to `table` from the header `first` and the remaining `lines`, skipping lines that are not rows."""
    if _TRANSPOSED.match(first):
        delimiter = delimiter_of(first, _DELIMITERS)
        _parse_transposed(table, _cells(first, delimiter), _whole(table, lines), delimiter)
        return
    page = _Page(table, 0, first)
    for line in _whole(table, lines):
        if _header(line):
            page = _Page(table, page.run + 1, line)
        else:
            page.add(line)


def _whole(table: Table, lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        if not line.endswith("\n") and line.count('"') % 2 and (line.startswith('"') or ',"' in line):
            raise cut_short(table.path)
        yield line


def _without_output(line: str) -> str:
    """Drop what the profiled program printed before a row, where its last output lacked a newline."""
    start = None if line.startswith('"') else _ROW_START.search(line)
    return line[start.start() :] if start else line


def _cells(line: str, delimiter: str) -> list[str]:
    """Split one line by itself, so that a stray quote in a log line cannot swallow the rows after it."""
    line = _without_output(line)
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _header(line: str) -> tuple[list[str], str] | None:
    """The column names and the delimiter."""
    if _HEADER.search(line):
        delimiter = delimiter_of(_without_output(line), _DELIMITERS)
        cells = _cells(line, delimiter)
        if {"ID", "Invocations"}.intersection(cells) and set(TEXTS["name"]).intersection(cells):
            return cells, delimiter
    return None


def _name_and_unit(label: str) -> tuple[str, str]:
    found = _NAME_AND_UNIT.fullmatch(label)
    return (found[1], found[2]) if found else (label, "")


class _Page:
    """The rows under one header: one per launch, or on the details page one per launch and metric."""

    def __init__(self, table: Table, run: int, line: str) -> None:
        header = _header(line)
        assert header
        labels, self._delimiter = header
        if "ID" not in labels:
            raise only_a_summary(table.path)
        self._table = table
        self.run = run
        self._names = [_name_and_unit(label)[0] for label in labels]
        self._units = {name: unit for name, unit in map(_name_and_unit, labels) if unit}
        self._kernel = next(name for name in TEXTS["name"] if name in labels)
        self._has_rows = False

    def add(self, line: str) -> None:
        row = dict(zip(self._names, _cells(line, self._delimiter), strict=False))
        if row.get("ID") == row.get(self._kernel) == "" and not self._has_rows:
            self._units.update({name: unit for name, unit in row.items() if unit})
        if _ROW_START.match(line) and line.count('"') % 2 and "Rule Name" not in row:  # A rule's prose may wrap.
            raise refusal(self._table.path, f"the row that starts {line[:30]!r} is broken off", EXPORT)
        number = whole_number(row.get("ID", ""))
        if number is None or not any(letter.isalpha() for letter in row.get(self._kernel, "")):
            return
        self._has_rows = True
        # Each process may count its IDs from 0. On the raw page, any row that is not a mere repeat is a launch.
        telling = map(row.get, (self._kernel, *_OF_THE_LAUNCH)) if "Metric Name" in row else row.values()
        launch = self._table.launch(self.run, number, hash(tuple(telling)))
        if not launch.cells:
            for name, text in row.items():
                _put(self._table, launch, name, text, self._units.get(name, ""))
        if "Metric Name" in row:
            _put(self._table, launch, *(row.get(column, "") for column in _METRIC_COLUMNS))


def _parse_transposed(table: Table, ids: list[str], lines: Iterable[str], delimiter: str) -> None:
    numbers = enumerate(map(whole_number, ids))
    launches = {column: table.launch(0, number, column) for column, number in numbers if number is not None}
    for line in lines:
        cells = _cells(line, delimiter)
        for column, text in enumerate(cells):
            if column in launches:
                name, unit = _name_and_unit(cells[0])
                _put(table, launches[column], name, text, unit)


def _put(table: Table, launch: Launch, name: str, text: str, unit: str) -> None:
    if _STACK in name:
        launch.ranges = tuple(_range_name(entry) for entry in _QUOTED.findall(text))
    elif name in _PROCESS_COLUMNS and (found := _PROCESS.match(text)):
        launch.process = str(whole_number(text) or found[1])
    elif name == _HOST:
        launch.host = text
    else:
        table.put(launch, name, text, unit)
        table.put_cycles(launch, name, text, unit)
        table.keep(launch, name, text, unit)


def _range_name(entry: str) -> str:
    """From `domain:name:payload type:payload:colour type:colour:message type:message`.

    Colons in the name are not escaped, and the message is either `none` or the name again.
    """
    fields = entry.split(":")[1:]
    extra = len(fields) - _NVTX_FIELDS
    length = extra if fields[-2:] == ["none", "none"] else (extra + 1) // 2
    return ":".join(fields[: max(length, 1)])
