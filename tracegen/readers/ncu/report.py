"""Reads a `.ncu-rep` report, by having `ncu` export it.

Its framing is as `extras/FileFormat/ProfilerReport.proto` gives it. After four magic bytes come a file
header and then blocks, each a header and a payload. A header is a protobuf message behind its length. `ncu` reads a
report that ends between two blocks, and refuses one that ends inside one.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from subprocess import DEVNULL, call
from typing import Any, BinaryIO

from tracegen.readers.builder import with_hosts
from tracegen.readers.ncu import text
from tracegen.readers.ncu.table import EXPORT
from tracegen.readers.ncu.tool import find_ncu
from tracegen.readers.source import Source, refusal
from tracegen.traces.recording import Recording

MAGIC = b"NVR\0"

_LENGTH_BYTES = 4
_PAYLOAD_SIZE = 5 << 3
"""The key of `BlockHeader.PayloadSize`: field 5, a varint."""
_SESSION, _SYSTEMS, _COMPUTER_NAME = 3, (3, 4), 5
"""The fields `BlockHeader.SessionDetails`, its `HostSystemInfo` and `TargetSystemInfo`, and their `ComputerName`."""
_VARINT, _SIZED = 0, 2
_FLAGS = ("--csv", "--page", "raw", "--print-units", "base", "--print-kernel-base", "demangled")


def drop_partial_block(path: Path) -> None:
    """Cut a report that a killed `ncu` left behind back to its last whole block. Any other file stays as it is."""
    with path.open("r+b") as file:
        if file.read(len(MAGIC)) == MAGIC:
            file.truncate(max((end for _, end in _blocks(file)), default=len(MAGIC)))


def _blocks(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """The header and the end of each whole block, from the file's position on. The file header counts as one."""
    size = os.fstat(file.fileno()).st_size
    while (length := int.from_bytes(file.read(_LENGTH_BYTES), "little")) and file.tell() + length <= size:
        fields = _fields(header := file.read(length))
        payload = None if fields is None else fields.get(_PAYLOAD_SIZE, 0)
        if payload is None or file.tell() + payload > size:
            break
        yield header, file.seek(file.tell() + payload)


def _fields(message: bytes) -> dict[int, Any] | None:
    """A message's integers and bytes by their keys. None if it is cut short or holds others, as no header does."""
    stream, fields = iter(message), dict[int, Any]()
    try:
        for first in stream:
            key, value = _varint(first, stream), _varint(next(stream), stream)
            if key & 7 not in (_VARINT, _SIZED):
                return None
            fields[key] = bytes([next(stream) for _ in range(value)]) if key & 7 == _SIZED else value
    except StopIteration:
        return None
    return fields


def _computer_names(report: Path) -> Iterator[str]:
    """The names of the machines that ran ncu and the program. The exported `Host Name` is only an address."""
    with report.open("rb") as file:
        file.seek(len(MAGIC))
        for header, _ in _blocks(file):
            session = _part(header, _SESSION)
            yield from (_part(_part(session, system), _COMPUTER_NAME).decode(errors="replace") for system in _SYSTEMS)


def _part(message: bytes, number: int) -> bytes:
    return (_fields(message) or {}).get(number << 3 | _SIZED, b"")


def _varint(byte: int, stream: Iterator[int]) -> int:
    value = shift = 0
    while byte & 0x80:
        value, shift, byte = value | (byte & 0x7F) << shift, shift + 7, next(stream)
    return value | byte << shift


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
        report = source.copy_to(Path(folder, "report.ncu-rep"))
        command = [str(ncu), "--import", report.name, *_FLAGS]
        env = {**os.environ, "LC_ALL": "C"}
        with Path(folder, "page.csv").open("w+b") as out:
            status = call(command, cwd=folder, env=env, stdin=DEVNULL, stdout=out, stderr=out, timeout=timeout_s)
            out.seek(0)
            if status:
                said = out.read(300).decode(errors="replace").strip()
                remedy = "copy it again, or set TRACEGEN_NCU to an ncu as new as the one that recorded it"
                raise refusal(source.path, f"ncu finds it cut short, damaged or too new ({said or status})", remedy)
            return with_hosts(text.read(Source(source.path, out, sys.maxsize)), _computer_names(report))
