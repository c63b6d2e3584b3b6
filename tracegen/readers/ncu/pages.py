"""Parses ncu's CSV: the raw page, the details page and the GUI's export."""

import csv
import re
from functools import lru_cache

from tracegen.readers.ncu.limits import within
from tracegen.readers.ncu.names import METRIC_NAME, TEXTS, USED, cycles_metric, usual_case, usual_unit
from tracegen.readers.ncu.numbers import whole_number
from tracegen.readers.ncu.table import EXPORT, LONGEST_NUMBER, ONLY_A_SUMMARY, PROCESS, Launch, Table
from tracegen.readers.source import cut_short, refusal
from tracegen.system.text import delimiter_of

_ROW_START = re.compile(r'"(?:\d+|ID)","(\d+|Process ID)",', re.IGNORECASE)
_HEADER = re.compile("|".join(TEXTS["name"]).lower())
_KERNEL_NAME = re.compile(r"[^\W\d]")
_DELIMITERS = "\t;,"
"""Without `|`, so that a table which the profiled program prints is not taken for ncu's."""
TRANSPOSED = re.compile(rf'\s*"?[Ii][Dd]"?[{_DELIMITERS}] *"?\d')
"""The first line of the GUI's export."""
_NAME_AND_UNIT = re.compile(r"(.*) \[([^\[\]]*)\]")
_QUOTED = re.compile(r'"(.*?)"(?=\s|$)')
_UP_TO_LAST_QUOTE = re.compile(r'.*"(?=\s|$)')
_STACK = "push/pop_range"
_NVTX_FIELDS = 6
_PROCESS_COLUMNS, _PROCESS_ID = ("Process ID", "Process"), re.compile(r"\[?(\d{1,12})")
_HOST = "Host Name"
_OF_THE_LAUNCH = (*_PROCESS_COLUMNS, _HOST, "Device")
_METRIC_COLUMNS = ("Metric Name", "Metric Value", "Metric Unit")


def header(line: str) -> tuple[list[str], str] | None:
    """Return the column labels and the delimiter, if the line is the header of a page."""
    if " name" in (lower := line.lower()) and _HEADER.search(lower):
        delimiter = delimiter_of(_without_output(line), _DELIMITERS)
        cells = _cells(line, delimiter)
        found = set(map(str.lower, cells))
        if found & {"id", "invocations"} and any(name.lower() in found for name in TEXTS["name"]):
            return cells, delimiter
    return None


def _require_whole(table: Table, line: str) -> None:
    if not line.endswith("\n") and line.count('"') % 2 and (line.startswith('"') or ',"' in line):
        raise cut_short(table.path)


def _without_output(line: str) -> str:
    """Drop what the profiled program printed before a row, where its last output lacked a newline."""
    start = None if line.startswith('"') else _ROW_START.search(line)
    return line[start.start() :] if start else line


def _cells(line: str, delimiter: str) -> list[str]:
    """Split one line by itself, so that a stray quote in a log line cannot swallow the rows after it."""
    line = _without_output(line)
    if len(line) > csv.field_size_limit():
        csv.field_size_limit(len(line))
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _name_and_unit(label: str) -> tuple[str, str]:
    found = _NAME_AND_UNIT.fullmatch(label)
    return (found[1], usual_unit(found[2])) if found else (label, "")


class Page:
    """The rows under one header: one per launch, or on the details page one per launch and metric."""

    def __init__(self, table: Table, run: int, labels: list[str], delimiter: str) -> None:
        within(table.path, "columns", len(labels))
        self._table, self._run, self._delimiter = table, run, delimiter
        names, units = zip(*map(_name_and_unit, labels), strict=True)
        exact = set(names)  # a column that the user added must not take the place of ncu's own
        self._names = [name if usual_case(name) in exact else usual_case(name) for name in names]
        if "ID" not in self._names:
            raise refusal(table.path, *ONLY_A_SUMMARY)
        if "Metric Name" not in self._names:
            table.expect_columns(len(labels))
        self._units = {name: unit for name, unit in zip(self._names, units, strict=True) if unit}
        self._kernel = next(name for name in TEXTS["name"] if name in self._names)
        self._processes: set[str] = set()
        self._before_name = max(self._names.index(self._kernel), 1)

    def add(self, line: str) -> None:
        """Take a line that is no header. One that is not a row is skipped."""
        _require_whole(self._table, line)
        if line.count(self._delimiter) < self._before_name and '"' not in line:
            return
        row = dict(zip(self._names, _cells(line, self._delimiter), strict=False))
        if row.get("ID") == row.get(self._kernel) == "" and not self._processes:
            self._units.update({name: usual_unit(unit) for name, unit in row.items() if unit})
        number = whole_number(row.get("ID", "")) if _KERNEL_NAME.search(row.get(self._kernel, "")) else None
        start = _ROW_START.match(line)
        is_open = start and line.count('"') % 2 and "Rule Name" not in row  # A rule's prose may wrap.
        if is_open or (number is None and start and start[1] in self._processes):
            raise refusal(self._table.path, f"the row that starts {line[:30]!r} is broken off", EXPORT)
        if number is not None:
            self._add_row(number, row)
        elif (start := _ROW_START.search(line, 1)) and start[1] in self._processes:  # after output in quotes
            self.add(line[start.start() :])

    def _add_row(self, number: int, row: dict[str, str]) -> None:
        self._processes.add(row.get("Process ID", "")[:20])
        # Each process may count its IDs from 0. On the raw page, any row that is not a mere repeat is a launch.
        telling = map(row.get, (self._kernel, *_OF_THE_LAUNCH)) if "Metric Name" in row else row.values()
        launch = self._table.launch(self._run, number, hash(tuple(telling)))
        if not launch.cells:
            for name, text in row.items():
                _put(self._table, launch, name, text, self._units.get(name, ""))
        if "Metric Name" in row:
            name, text, unit = (row.get(column, "") for column in _METRIC_COLUMNS)
            _put(self._table, launch, usual_case(name), text, usual_unit(unit))
            if prose := row.get("Rule Description"):
                self._table.keep_rule(launch, prose)


class Transposed:
    """The GUI's export, which has a column for each launch."""

    def __init__(self, table: Table, run: int, ids: str) -> None:
        self._table, self._delimiter = table, delimiter_of(ids, _DELIMITERS)
        cells = _cells(ids, self._delimiter)
        within(table.path, "columns", len(cells))
        table.expect_columns(len(cells))
        numbers = enumerate(map(whole_number, cells))
        self._launches = {column: table.launch(run, number, column) for column, number in numbers if number is not None}

    def add(self, line: str) -> None:
        """Take a line below that of the IDs."""
        _require_whole(self._table, line)
        if self._delimiter not in line:
            return
        label, *cells = _cells(line, self._delimiter)
        name, unit = _name_and_unit(label)
        name = usual_case(name)
        for column, text in enumerate(cells, 1):
            if column in self._launches:
                _put(self._table, self._launches[column], name, text, unit)


@lru_cache(maxsize=1 << 13)
def _is_only_kept(name: str) -> bool:
    """Whether this is one of the many metrics that a launch's duration, shape and counters do not need."""
    return METRIC_NAME.fullmatch(name) is not None and name not in USED and not cycles_metric(name)


def _put(table: Table, launch: Launch, name: str, text: str, unit: str) -> None:
    if _is_only_kept(name):
        if unit:
            table.numbers.observe(text[:LONGEST_NUMBER], unit)
        table.keep(launch, name, text, unit)
    elif "/" in name and _STACK in name.lower():
        closed = _UP_TO_LAST_QUOTE.match(text)
        table.put_ranges(launch, tuple(map(_range_name, _QUOTED.findall(closed[0] if closed else ""))))
    elif name in _PROCESS_COLUMNS and (found := _PROCESS_ID.match(text)):
        launch.process = str(whole_number(text) or found[1])
        if named := PROCESS.match(text[:1000]):
            table.process_hosts.add(named[2])
    elif name == _HOST:
        launch.host = table.held(text)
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
