"""Recognises a profile by its content and hands it to the reader of its format."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from tracegen.errors import InputError
from tracegen.readers import kineto
from tracegen.readers.ncu import report as ncu_report
from tracegen.readers.ncu import text as ncu_text
from tracegen.readers.nsys import export as nsys_export
from tracegen.readers.nsys import report as nsys_report
from tracegen.readers.source import Source, open_source, refusal
from tracegen.traces.recording import Recording


class Format(NamedTuple):
    name: str
    recognises: Callable[[bytes], bool]
    """Judges `Source.head`."""
    read: Callable[[Source], Recording]


FORMATS = (
    Format("an Nsight Systems SQLite export", nsys_export.recognises, nsys_export.read),
    Format("an Nsight Systems report", nsys_report.recognises, nsys_report.read),
    Format("an Nsight Compute report", ncu_report.recognises, ncu_report.read),
    # Before JSON, because the console text may start with a bracket.
    Format("Nsight Compute CSV or text", ncu_text.recognises, ncu_text.read),
    Format("PyTorch profiler JSON", kineto.recognises, kineto.read),
)


def read_profile(path: Path, max_bytes: int = 8 << 30) -> Recording:
    """Read a profile of any known format, or raise `InputError`. `max_bytes` counts after decompression."""
    path = Path(path)
    if max_bytes < 1:
        raise InputError(f"max_bytes={max_bytes} is not positive; give the largest size in bytes")
    with open_source(path, max_bytes) as source:
        if not source.head.strip():
            raise refusal(path, "the file is empty", "record the profile again")
        reader = next((entry for entry in FORMATS if entry.recognises(source.head)), None)
        if reader is None:
            known = ", ".join(entry.name for entry in FORMATS[:-1]) + f" or {FORMATS[-1].name}"
            raise refusal(path, "this is not a known kind of profile", f"give {known}, plain or gzipped")
        recording = reader.read(source)
    # A name that is not UTF-8 holds surrogates, which JSON encoders reject.
    details = {**recording.provenance.details, "file": path.name.encode(errors="replace").decode()}
    return recording.with_provenance(group=f"profile:{_digest(recording)}", details=details)


def _digest(recording: Recording) -> str:
    """Of what ran, and not of how the file spelled it."""
    r, moves, metrics = recording, recording.transfers, sorted(recording.metrics)
    digest = hashlib.sha256(msgspec.json.encode([len(r), r.names, r.contexts, metrics, moves.kind.tolist()]))
    launches = (r.start_ns, r.end_ns, r.device, r.stream, r.name_id, r.context_id)
    for column in (*launches, moves.start_ns, moves.end_ns, moves.device, moves.stream, moves.size):
        digest.update(column.astype("<i8").tobytes())
    for values in (r.shape, *(r.metrics[name] for name in metrics)):
        digest.update(np.nan_to_num(values, nan=-1).astype("<f8").tobytes())
    return digest.hexdigest()[:16]
