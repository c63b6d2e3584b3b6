"""Parses the text that ncu prints without `--csv`."""

import re

from tracegen.readers.ncu.names import METRIC_NAME, SPELLINGS, USED, WHOLES, base_unit, metric_labelled
from tracegen.readers.ncu.table import EXPORT, ONLY_A_SUMMARY, PROCESS, Launch, Table
from tracegen.readers.source import cut_short, refusal
from tracegen.traces.formulas import DURATION

_SIZES = r"\(\d+, ?\d+, ?\d+\)"
_HEADING = re.compile(
    rf"(?: (?P<grid>{_SIZES})x(?P<block>{_SIZES})|, \d{{4}}-\w+-\d+ [\d:]+|(?<=graph|range)|(?<=cmdlist))"
    r"(?P<context>, Context .+?(?:, Stream (?=.)(?P<stream>\d*).*?)?)?"
    r"(?:, Device (?P<device>\d+))?(?:, CC (?P<capability>[\d.]+))?(?P<summary>, Invocations \d+)?\s*$",
    re.IGNORECASE,
)
"""A context or stream may have a name after its number, or in its place. Only a kernel has a stream."""
_LONGEST_ROW = 4096
_DURATIONS = SPELLINGS[DURATION]
_COLUMNS = {"grid": "Grid Size", "block": "Block Size", "stream": "Stream", "device": "Device", "capability": "CC"}
_RANGE = re.compile(r"<\d+,(.*)>")
_RULER = re.compile(r" *-+ (-+) -+\s*")
_WORD = re.compile(r"[^ \t\r\n]+")


def heading(line: str) -> re.Match[str] | None:
    """Match a line that opens a launch, as `kernel (8, 1, 1)x(128, 1, 1), Context 1, Stream 7` does."""
    line = line.rstrip()
    end = line[-_LONGEST_ROW:].lower()
    if ", context " not in end and ", invocations " not in end:
        return None
    found = _HEADING.search(line, len(line) - len(end))
    is_whole = found and found["context"] and WHOLES.fullmatch(line[: found.start()].strip())
    return found if found and (found["stream"] is not None or found["summary"] or is_whole) else None


def note_process(table: Table, line: str) -> None:
    """If the line names a process, as `[1678] python@host` does, assign the launches below it to that process."""
    if line.startswith("[") and (found := PROCESS.match(line[:1000])):
        table.process, table.host = found.groups()


class Console:
    """The launches from the first heading on."""

    def __init__(self, table: Table) -> None:
        self._table, self._launch, self._run, self._in_stack = table, Launch(), 0, False
        self._ruler: re.Match[str] | None = None

    def begin(self, found: re.Match[str]) -> None:
        """Start the launch of a `heading`."""
        table = self._table
        if found["summary"]:
            raise refusal(table.path, *ONLY_A_SUMMARY)
        self._launch, self._in_stack = table.launch(self._run, len(table.launches)), False
        self._launch.is_kernel = found["stream"] is not None
        table.put(self._launch, "Kernel Name", found.string[: found.start()].strip())
        for group, column in _COLUMNS.items():
            table.put(self._launch, column, found[group] or "")

    def add(self, line: str) -> None:
        """Take a line that is no heading."""
        table, launch, text = self._table, self._launch, line.strip()
        note_process(table, line)
        if text.startswith("==PROF== Connected"):  # ncu prints its results last, so another run was appended
            self._run += 1
        elif text.startswith(("NVTX ", "Section: ")):
            self._in_stack = text.startswith("NVTX Push/Pop")
        elif text.startswith(("OPT   This ", "WRN   This ")):
            table.keep_rule(launch, text)
        elif self._in_stack and (pushed := _RANGE.fullmatch(text)):
            table.put_ranges(launch, (*launch.ranges, pushed[1]))
        elif len(text) <= _LONGEST_ROW and (not text[0].islower() or line[0] == " " or "__" in text):
            self._ruler = _RULER.fullmatch(line) or self._ruler
            _add_metric(table, launch, line)
            _keep_metric(table, launch, line, self._ruler)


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
    if name in _DURATIONS and launch.cells.get(name, cell := (words[-1], words[-2])) != cell:
        cause = f"a second duration follows that of {launch.text('name')[:60]!r}, so a launch has lost its heading"
        raise refusal(table.path, cause, EXPORT)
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
            if METRIC_NAME.fullmatch(metric_labelled(name, base_unit(unit)[0])):
                table.keep(launch, name, words[-1], unit)


def _words(line: str) -> list[str]:
    return [word for word in _WORD.findall(line) if word != "(!)"]
