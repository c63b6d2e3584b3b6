"""Recognises a profile by its content and hands it to the reader of its format."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

from tracegen.readers.other_kinds import refuse_by_hints, refuse_by_start
from tracegen.readers.source import Source, open_source, refusal
from tracegen.system.errors import InputError
from tracegen.system.files import user_path
from tracegen.traces.recording import Recording

FORMATS = {
    "an Nsight Systems SQLite export": "nsys.reader",
    "an Nsight Systems report": "nsys.reader",
    "an Nsight Compute report": "ncu.report",
    "Nsight Compute CSV or text": "ncu.text",  # before JSON, because the console text may start with a bracket
    "PyTorch profiler JSON": "kineto.reader",
}
"""Each format's name in messages, and its module, which has `recognises(source.head)` and `read(source)`."""

_JSON_KEY = re.compile(rb'\s*(?:\[\s*)?\{\s*"')


def read_profile(path: str | Path, max_bytes: int = 8 << 30) -> Recording:
    """Read a file from the PyTorch profiler, Nsight Systems or Nsight Compute, and return its Recording.

    The format is recognised by content, and the file may be gzipped. A file that cannot be used raises `InputError`,
    and so does one with more than `max_bytes` after decompression.
    """
    path = user_path(path)
    with open_profile(path, max_bytes) as (reader, source):
        recording: Recording = reader.read(source)
    # A name that is not UTF-8 holds surrogates, which JSON encoders reject.
    details = {**recording.provenance.details, "file": path.name.encode(errors="replace").decode()}
    return recording.with_provenance(group=f"profile:{recording.provenance.identity}", details=details)


@contextmanager
def open_profile(path: Path, max_bytes: int) -> Iterator[tuple[ModuleType, Source]]:
    """Open a profile, and yield the module that reads its format, and its content."""
    if max_bytes < 1:
        raise InputError(f"max_bytes={max_bytes} is not positive; give the largest size in bytes")
    with open_source(path, max_bytes) as source:
        if not source.head.strip():
            raise refusal(path, "the file is empty", "record the profile again")
        refuse_by_start(source)
        # Plain JSON spares importing the Nsight readers. ncu's log, as in `==PROF== `, may follow any output.
        skipped = ("nsys.", "ncu.") if _JSON_KEY.match(source.head) and b"== " not in source.head else ()
        readers = (import_module(f"{__package__}.{name}") for name in FORMATS.values() if not name.startswith(skipped))
        reader = next((module for module in readers if module.recognises(source.head)), None)
        if reader is None:
            refuse_by_hints(source)
            known = " or ".join(", ".join(FORMATS).rsplit(", ", 1))
            raise refusal(path, "this is not a known kind of profile", f"give {known}, plain or gzipped")
        yield reader, source
