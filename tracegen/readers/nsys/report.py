"""Reads a `.nsys-rep` report, by having `nsys` export it."""

import subprocess
import tempfile
from pathlib import Path

from tracegen.readers.nsys.export import read_database
from tracegen.readers.source import Source, refusal
from tracegen.system.nvidia import find_program
from tracegen.traces.recording import Recording

_MAGIC = b"NVIDIA Tegra Profiler Report"
_EXPORT = "run `nsys export --type sqlite REPORT.nsys-rep` where it was recorded, and give the .sqlite file"


def recognises(head: bytes) -> bool:
    """Say whether a file starts with the magic bytes of an Nsight Systems report."""
    return head.startswith(_MAGIC)


def read(source: Source) -> Recording:
    """Export the report to a temporary SQLite file with `nsys`, and build a Recording from that."""
    nsys = find_program("nsys")
    if nsys is None:
        raise refusal(source.path, "reading a report needs Nsight Systems' nsys, which is not installed", _EXPORT)
    with tempfile.TemporaryDirectory(prefix="tracegen-") as folder:
        report, export = source.copy_to(Path(folder, "report.nsys-rep")), Path(folder, "report.sqlite")
        command = [str(nsys), "export", "--type", "sqlite", "--quiet", "true", "--output", export.name, report.name]
        result = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if result.returncode or not export.exists():
            said = (result.stderr or result.stdout)[:300].decode(errors="replace").strip() or result.returncode
            raise refusal(source.path, f"nsys finds it cut short, damaged or too new ({said})", _EXPORT)
        return read_database(export, source.path)
