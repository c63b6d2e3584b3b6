"""Reads Nsight Compute's CSV and console text, wherever in a log they start."""

import re
from collections.abc import Iterator

from tracegen.readers.ncu import console, csv_pages
from tracegen.readers.ncu.columns import to_recording
from tracegen.readers.ncu.table import EXPORT, Table
from tracegen.readers.ncu.tool import diagnose
from tracegen.readers.source import Source, refusal
from tracegen.traces.recording import Recording

_LOG = re.compile(r"==(?:PROF|ERROR|WARNING)== ")
_JSON = re.compile(rb'\s*(?:\[\s*)?\{\s*"')
_NEWLINE = re.compile(rb"\r\n?")
_LONGEST_LINE = 16 << 20


def recognises(head: bytes) -> bool:
    """Say whether the start of a file has a line of ncu's log, a CSV header of ncu's, or a launch heading."""
    lines = head.decode(errors="replace").splitlines()
    if any(_LOG.match(line) for line in lines):
        return True
    return not _JSON.match(head) and any(csv_pages.is_header(line) or console.is_heading(line) for line in lines)


def read(source: Source) -> Recording:
    """Build a Recording from CSV or console text. If it has no launches, the error explains what ncu reported."""
    table, lines = Table(source.path), _lines(source)
    advice, error = None, ""
    for line in lines:
        console.note_process(table, line)
        if csv_pages.is_header(line):
            csv_pages.parse(table, line, lines)
        elif console.is_heading(line):
            console.parse(table, line, lines)
        elif "==ERROR==" in line or "==WARNING==" in line:
            advice = advice or diagnose(line[:1000])
            error = error or f" (ncu said: {line.strip()[:200]})"
    if not table.launches:
        remedy = f"profile a program that launches kernels, or if ncu wrote a report, {EXPORT}"
        raise refusal(
            source.path, *(advice or (f"it holds no profiled kernels with an ID and a Kernel Name{error}", remedy))
        )
    return to_recording(table)


def _lines(source: Source) -> Iterator[str]:
    """Each ends with a newline, except a last one that has none in the file."""
    rest = b""
    while chunk := source.read(1 << 20):
        *lines, rest = (rest + _NEWLINE.sub(b"\n", chunk)).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            raise refusal(source.path, f"it has a line of more than {_LONGEST_LINE >> 20} MiB", EXPORT)
        yield from (line.decode(errors="replace") + "\n" for line in lines)
    yield rest.decode(errors="replace")
