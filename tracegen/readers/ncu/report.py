"""Reads a `.ncu-rep` report, by having `ncu` export it."""

import os
import subprocess
import tempfile
from pathlib import Path

from tracegen.readers.ncu import text
from tracegen.readers.ncu.blocks import MAGIC
from tracegen.readers.ncu.table import EXPORT
from tracegen.readers.ncu.tool import find_ncu
from tracegen.readers.source import Source, refusal
from tracegen.traces.recording import Recording

_FLAGS = ("--csv", "--page", "raw", "--print-units", "base", "--print-kernel-base", "demangled")


def recognises(head: bytes) -> bool:
    """Say whether a file starts with the magic bytes of an Nsight Compute report."""
    return head.startswith(MAGIC)


def read(source: Source, timeout_s: float | None = None) -> Recording:
    """Export the report with `ncu` and read the result. Raises `subprocess.TimeoutExpired` after `timeout_s`."""
    ncu = find_ncu()
    if ncu is None:
        remedy = f"set TRACEGEN_NCU to its path, or {EXPORT} where it was recorded"
        raise refusal(source.path, "reading a report needs Nsight Compute's ncu, which is not installed", remedy)
    with tempfile.TemporaryDirectory(prefix="tracegen-") as folder:
        # A copy, since the original may be gzipped or have a name that ncu does not accept.
        report, page = source.copy_to(Path(folder, "report.ncu-rep")), Path(folder, "page.csv")
        with page.open("w+b") as output:
            command = [str(ncu), "--import", report.name, *_FLAGS]
            environment = {**os.environ, "LC_ALL": "C"}
            status = subprocess.call(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=timeout_s,
            )
            output.seek(0)
            if status:
                said = output.read(300).decode(errors="replace").strip()
                remedy = "copy it again, or set TRACEGEN_NCU to an ncu as new as the one that recorded it"
                raise refusal(source.path, f"ncu finds it cut short, damaged or too new ({said or status})", remedy)
            return text.read(Source(source.path, output, page.stat().st_size))
