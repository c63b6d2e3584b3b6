"""Recognises a profile by its content and hands it to the reader of its format."""

import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from tracegen.readers import kineto
from tracegen.readers.identity import identity_of
from tracegen.readers.source import Source, open_source, refusal
from tracegen.system.errors import InputError
from tracegen.traces.recording import Recording

_JSON_KEY = re.compile(rb'\s*(?:\[\s*)?\{\s*"')


class Format(NamedTuple):
    """A kind of profile: its name in messages, and the two functions of its reader."""

    name: str
    recognises: Callable[[bytes], bool]
    """Takes the start of a file, `Source.head`, and says whether the file has this format."""
    read: Callable[[Source], Recording]


def _nsight(name: str, module: str) -> Format:
    """A format whose reader is not imported for a file that is plainly JSON, which saves time at the start."""

    def recognises(head: bytes) -> bool:
        is_json = _JSON_KEY.match(head) and b"== " not in head  # ncu's log, as in `==PROF== `, may follow any output
        return not is_json and import_module(module).recognises(head)

    return Format(name, recognises, lambda source: import_module(module).read(source))


FORMATS = (
    _nsight("an Nsight Systems SQLite export", "tracegen.readers.nsys.export"),
    _nsight("an Nsight Systems report", "tracegen.readers.nsys.report"),
    _nsight("an Nsight Compute report", "tracegen.readers.ncu.report"),
    # Before JSON, because the console text may start with a bracket.
    _nsight("Nsight Compute CSV or text", "tracegen.readers.ncu.text"),
    Format("PyTorch profiler JSON", kineto.recognises, kineto.read),
)


def read_profile(path: str | Path, max_bytes: int = 8 << 30) -> Recording:
    """Read a file from the PyTorch profiler, Nsight Systems or Nsight Compute, and return its Recording.

    The format is recognised by content, and the file may be gzipped. A file that cannot be used raises `InputError`,
    and so does one with more than `max_bytes` after decompression.
    """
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
    identity = recording.provenance.identity or identity_of(recording)
    return recording.with_provenance(identity=identity, group=f"profile:{identity}", details=details)
