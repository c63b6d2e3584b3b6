"""Reads Nsight Compute's CSV and console text, wherever in a log they start."""

import csv
import re
from collections.abc import Iterable, Iterator
from io import TextIOWrapper
from itertools import chain

from tracegen.readers.ncu.names import TEXTS, USED, base_unit, metric_labelled
from tracegen.readers.ncu.numbers import whole_number
from tracegen.readers.ncu.recording import to_recording
from tracegen.readers.ncu.table import EXPORT, Launch, Table
from tracegen.readers.ncu.tool import diagnose
from tracegen.readers.source import Source, cut_short, refusal
from tracegen.system.text import delimiter_of
from tracegen.traces.recording import Recording

_LOG = re.compile(r"==(?:PROF|ERROR|WARNING)== ")
_JSON = re.compile(rb'\s*(?:\[\s*)?\{\s*"')
_LONGEST_LINE = 16 << 20
_ONLY_A_SUMMARY = (
    "it is a summary per kernel (--print-summary), which holds no launches",
    f"{EXPORT}, without --print-summary",
)

_ROW_START = re.compile(r'"(?:\d+|ID)","(?:\d+|Process ID)",')
_HEADER = re.compile("|".join(TEXTS["name"]))
_DELIMITERS = "\t;,"
"""Without `|`, so that a table which the profiled program prints is not taken for ncu's."""
_TRANSPOSED = re.compile(rf'\s*"?ID"?[{_DELIMITERS}] *"?\d')
_NAME_AND_UNIT = re.compile(r"(.*) \[([^\[\]]*)\]")
_QUOTED = re.compile(r'"(.*?)"(?=\s|$)')
_STACK = "Push/Pop_Range"
_NVTX_FIELDS = 6
_PROCESS_COLUMNS, _PROCESS_ID = ("Process ID", "Process"), re.compile(r"\[?(\d{1,12})")
_HOST = "Host Name"
_OF_THE_LAUNCH = (*_PROCESS_COLUMNS, _HOST, "Device")
_METRIC_COLUMNS = ("Metric Name", "Metric Value", "Metric Unit")

_SIZES = r"\(\d+, ?\d+, ?\d+\)"
_HEADING = re.compile(
    rf"(?: (?P<grid>{_SIZES})x(?P<block>{_SIZES})|, \d{{4}}-\w+-\d+ [\d:]+)"
    r"(?:, Context \d+, Stream (?P<stream>\d+))?(?:, Device (?P<device>\d+))?(?:, CC (?P<capability>[\d.]+))?"
    r"(?P<summary>, Invocations \d+)?\s*$"
)
_COLUMNS = {"grid": "Grid Size", "block": "Block Size", "stream": "Stream", "device": "Device", "capability": "CC"}
_RANGE = re.compile(r"<\d+,(.*)>")
_PROCESS = re.compile(r"\[(\d{1,12})\] .*@(\S*)")
_RULER = re.compile(r" *-+ (-+) -+\s*")
_METRIC_NAME = re.compile(r"[a-z][a-z0-9]*__[\w.]+")
_WORD = re.compile(r"[^ \t\r\n]+")


def recognises(head: bytes) -> bool:
    """Say whether the start of a file has a line of ncu's log, a CSV header of ncu's, or a launch heading.

    The start is the first 64 KiB, so a file with more program output before that line is not recognised.
    """
    lines = head.decode(errors="replace").splitlines()
    if any(_LOG.match(line) for line in lines):
        return True
    return not _JSON.match(head) and any(_TRANSPOSED.match(line) or _header(line) or _heading(line) for line in lines)


def read(source: Source) -> Recording:
    """Build a Recording from CSV or console text. If it has no launches, the error explains what ncu reported."""
    table, lines = Table(source.path), _lines(source)
    advice, error = None, ""
    for line in lines:
        _note_process(table, line)
        if _TRANSPOSED.match(line):
            _parse_transposed(table, line, _whole(table, lines))
        elif _header(line):
            _parse_pages(table, line, _whole(table, lines))
        elif _heading(line):
            _parse_console(table, line, lines)
        elif "==ERROR==" in line or "==WARNING==" in line:
            advice = advice or diagnose(line[:1000])
            error = error or f" (ncu said: {line.strip()[:200]})"
    if not table.launches:
        remedy = f"profile a program that launches kernels, or if ncu wrote a report, {EXPORT}"
        cause = f"it holds no profiled kernels with an ID and a Kernel Name{error}"
        raise refusal(source.path, *(advice or (cause, remedy)))
    return to_recording(table)


def _lines(source: Source) -> Iterator[str]:
    """Each ends with a newline, except a last one that has none in the file."""
    text = TextIOWrapper(source, "utf-8", "replace")  # type: ignore[type-var]
    while line := text.readline(_LONGEST_LINE + 1):
        if len(line) > _LONGEST_LINE:
            raise refusal(source.path, f"it has a line of more than {_LONGEST_LINE >> 20} MiB", EXPORT)
        yield line


def _parse_pages(table: Table, first: str, lines: Iterable[str]) -> None:
    """Add the launches of raw pages or details pages in CSV. Lines that are not rows are skipped."""
    run = -1
    for line in chain([first], lines):
        if header := _header(line):
            page = _Page(table, run := run + 1, *header)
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

    def __init__(self, table: Table, run: int, labels: list[str], delimiter: str) -> None:
        if "ID" not in labels:
            raise refusal(table.path, *_ONLY_A_SUMMARY)
        self._table, self._run, self._delimiter = table, run, delimiter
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
        launch = self._table.launch(self._run, number, hash(tuple(telling)))
        if not launch.cells:
            for name, text in row.items():
                _put(self._table, launch, name, text, self._units.get(name, ""))
        if "Metric Name" in row:
            _put(self._table, launch, *(row.get(column, "") for column in _METRIC_COLUMNS))


def _parse_transposed(table: Table, ids: str, lines: Iterable[str]) -> None:
    """Add the launches of the GUI's export, which has a column for each."""
    delimiter = delimiter_of(ids, _DELIMITERS)
    numbers = enumerate(map(whole_number, _cells(ids, delimiter)))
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
    elif name in _PROCESS_COLUMNS and (found := _PROCESS_ID.match(text)):
        launch.process = str(whole_number(text) or found[1])
        if named := _PROCESS.match(text[:1000]):
            table.process_hosts.add(named[2])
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


def _heading(line: str) -> re.Match[str] | None:
    """Match a line that opens a launch, as `kernel (8, 1, 1)x(128, 1, 1), Context 1, Stream 7` does."""
    found = _HEADING.search(line) if ", Context " in line or ", Invocations " in line else None
    return found if found and (found["stream"] or found["summary"]) else None


def _note_process(table: Table, line: str) -> None:
    """If the line names a process, as `[1678] python@host` does, assign the launches below it to that process."""
    if found := _PROCESS.match(line[:1000]):
        table.process, table.host = found.groups()


def _parse_console(table: Table, first: str, lines: Iterator[str]) -> None:
    """Add the launches that ncu prints without `--csv`, from the heading `first` on."""
    launch, in_stack, ruler, run = Launch(), False, None, 0
    for line in chain([first], lines):
        text = line.strip()
        _note_process(table, line)
        if heading := _heading(line):
            launch, in_stack = _begin(table, heading, run), False
        elif text.startswith("==PROF== Connected"):  # ncu prints its results last, so another run was appended
            run += 1
        elif text.startswith(("NVTX ", "Section: ")):
            in_stack = text.startswith("NVTX Push/Pop")
        elif in_stack and (pushed := _RANGE.fullmatch(text)):
            launch.ranges += (pushed[1],)
        else:
            ruler = _RULER.fullmatch(line) or ruler
            _add_metric(table, launch, line)
            _keep_metric(table, launch, line, ruler)


def _begin(table: Table, heading: re.Match[str], run: int) -> Launch:
    if heading["summary"]:
        raise refusal(table.path, *_ONLY_A_SUMMARY)
    launch = table.launch(run, len(table.launches))
    table.put(launch, "Kernel Name", heading.string[: heading.start()].strip())
    for group, column in _COLUMNS.items():
        table.put(launch, column, heading[group] or "")
    return launch


def _add_metric(table: Table, launch: Launch, line: str) -> None:
    """From `name [unit] value`. A label has spaces in it, and the columns may be one space apart."""
    words = _words(line)
    if " ".join(words[:-1]) in USED:
        if not words[-1][0].isdigit():  # A unit without a value, or n/a.
            return
        words.insert(-1, "")
    if len(words) < 3:
        return
    name = " ".join(words[:-2])
    if name in USED and not line.endswith("\n") and line.startswith(" "):
        raise cut_short(table.path)
    if table.put_cycles(launch, name, words[-1], words[-2]):
        table.cut_in_cycles = not line.endswith("\n") and line.startswith(" ")
    if name in USED or line.startswith("  "):
        table.put(launch, name, words[-1], words[-2])


def _keep_metric(table: Table, launch: Launch, line: str, ruler: re.Match[str] | None) -> None:
    """The dashes above a table show where its columns lie, which tells a label's last word from a unit.

    Where a line does not fit them, as in text that lost its spacing, it counts only if we know its metric.
    """
    row = line.rstrip()
    if ruler and len(row) == len(ruler[0].rstrip()) and row[ruler.start(1) - 1] == row[ruler.end(1)] == " ":
        left, right = ruler.span(1)
        table.keep(launch, row[:left].strip(), row[right:].strip(), row[left:right].strip())
    elif len(words := _words(line)) > 1 and line.endswith("\n"):
        for name, unit in ((" ".join(words[:-1]), ""), (" ".join(words[:-2]), words[-2])):
            if _METRIC_NAME.fullmatch(metric_labelled(name, base_unit(unit)[0])):
                table.keep(launch, name, words[-1], unit)


def _words(line: str) -> list[str]:
    return [word for word in _WORD.findall(line) if word != "(!)"]
