"""Parses what ncu prints without `--csv`."""

import re
from collections.abc import Iterator
from itertools import chain

from tracegen.readers.ncu.names import USED
from tracegen.readers.ncu.table import Launch, Table, only_a_summary
from tracegen.readers.source import cut_short

_SIZES = r"\(\d+, ?\d+, ?\d+\)"
_HEADING = re.compile(
    rf"(?: (?P<grid>{_SIZES})x(?P<block>{_SIZES})|, \d{{4}}-\w+-\d+ [\d:]+)"
    r"(?:, Context \d+, Stream (?P<stream>\d+))?(?:, Device (?P<device>\d+))?(?:, CC (?P<capability>[\d.]+))?"
    r"(?P<summary>, Invocations \d+)?\s*$"
)
_COLUMNS = {"grid": "Grid Size", "block": "Block Size", "stream": "Stream", "device": "Device", "capability": "CC"}
_RANGE = re.compile(r"<\d+,(.*)>")
_WORD = re.compile(r"[^ \t\r\n]+")


def _heading(line: str) -> re.Match[str] | None:
    found = _HEADING.search(line) if ", Context " in line or ", Invocations " in line else None
    return found if found and (found["stream"] or found["summary"]) else None


def is_heading(line: str) -> bool:
    return bool(_heading(line))


def parse(table: Table, first: str, lines: Iterator[str]) -> None:
    """`first` is the heading of a launch."""
    launch, in_stack = Launch(), False
    for line in chain([first], lines):
        text = line.strip()
        if heading := _heading(line):
            launch, in_stack = _begin(table, heading), False
        elif text.startswith(("NVTX ", "Section: ")):
            in_stack = text.startswith("NVTX Push/Pop")
        elif in_stack and (pushed := _RANGE.fullmatch(text)):
            launch.ranges += (pushed[1],)
        else:
            _add_metric(table, launch, line)


def _begin(table: Table, heading: re.Match[str]) -> Launch:
    if heading["summary"]:
        raise only_a_summary(table.path)
    launch = table.launch(0, len(table.launches))
    table.put(launch, "Kernel Name", heading.string[: heading.start()].strip())
    for group, column in _COLUMNS.items():
        table.put(launch, column, heading[group] or "")
    return launch


def _add_metric(table: Table, launch: Launch, line: str) -> None:
    """From `name [unit] value`. A label has spaces in it, and the columns may be one space apart."""
    words = [word for word in _WORD.findall(line) if word != "(!)"]
    if " ".join(words[:-1]) in USED:
        if not words[-1][0].isdigit():  # A unit without a value, or n/a.
            return
        words.insert(-1, "")
    if len(words) < 3:
        return
    name = " ".join(words[:-2])
    if name in USED and not line.endswith("\n") and line.startswith(" "):
        raise cut_short(table.path)
    if name in USED or line.startswith("  "):
        table.put(launch, name, words[-1], words[-2])
