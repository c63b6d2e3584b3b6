"""Adding Recordings to a corpus."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from tracegen.corpus.index import read_entry
from tracegen.corpus.layout import Location, find_recordings, find_traces, loose_trace
from tracegen.system.errors import InputError
from tracegen.system.files import atomic_write, move_all, scratch_path, updated_folder
from tracegen.system.outputs import removed_if_empty
from tracegen.traces.npz import write_arrays
from tracegen.traces.recording import TIMELINE_ONLY, Provenance, Recording
from tracegen.traces.recording_file import read_header, write_recording
from tracegen.traces.trace_file import Trace, make_trace
from tracegen.traces.versions import UnknownVersion


def corpus_lock(root: Path) -> FileLock:
    """The lock that a writer holds on the corpus `root`, which is made if absent. A killed process frees it."""
    root.mkdir(parents=True, exist_ok=True)
    return FileLock(root / ".lock")


def require_source(root: Path, source: str) -> None:
    """Refuse to add traces that are `measured` (or `simulated`) to a corpus that holds the other kind."""
    if (found := source_of_corpus(root)) not in (None, source):
        raise InputError(f"{root}: holds {found} traces, and these are {source}; give another root=DIR")


def source_of_corpus(root: Path) -> str | None:
    """`measured` or `simulated`, going by the first sound trace or Recording in `root`. None if it has neither."""
    for find, source_at in (
        (find_traces, lambda at: read_entry(at).source),
        (find_recordings, lambda at: read_header(at.recording).provenance.source),
    ):
        for location in find(root):
            try:
                return source_at(location)
            except UnknownVersion:
                raise
            except InputError:  # it must not keep out the capture or import that mends it
                continue
    return None


def stored_provenance(location: Location) -> Provenance | None:
    """The provenance of the Recording at `location`; None if that is absent or damaged."""
    try:
        return read_header(location.recording).provenance
    except InputError:
        return None


def store(location: Location, recording: Recording, *, overwrite: bool = False) -> bool:
    """Write a Recording and its trace. Returns False, and writes nothing, if a trace is there and not `overwrite`."""
    trace = make_trace(recording)
    with corpus_lock(location.root):
        if location.tensor.exists() and not overwrite:
            return False
        write_trace(location, trace, recording)
    return True


def store_captured(location: Location, recording: Recording, *, with_trace: bool, over_timeline: bool) -> bool:
    """Write what a sweep captured. Returns False, and writes nothing, if another process has stored it meanwhile.

    With `over_timeline`, it replaces a stored timeline that has no counters. Without `with_trace`, only the Recording
    is written, unless a trace is there.
    """
    trace = make_trace(recording) if with_trace or location.tensor.exists() else None
    with corpus_lock(location.root):
        if (location.tensor if with_trace else location.recording).exists():
            stored = stored_provenance(location) if over_timeline else None
            if not stored or stored.backend != TIMELINE_ONLY:
                return False
        if trace:
            write_trace(location, trace, recording)
        else:
            write_recording(location.recording, recording)
    return True


def set_aside_trace(location: Location, earlier: Path) -> None:
    """Move a trace's files to the same place in the corpus `earlier`. The caller holds the lock."""
    target = Location(earlier, location.motif, location.variant)
    moves = (location.tensor, target.tensor), (location.labels, target.labels), (location.recording, target.recording)
    with removed_if_empty([location.tensor.parent, location.labels.parent, location.folder]):
        move_all((source, moved) for source, moved in moves if source.exists())


def write_trace(location: Location, trace: Trace, recording: Recording | None = None) -> None:
    """Write a trace with its Recording, or else the trace of the stored Recording. The caller holds the lock.

    A failed write leaves the old files.
    """
    with scratch_path(location.folder) as aside:
        write_files(new := loose_trace(aside), trace, recording)
        moves = [(new.labels, location.labels), (new.tensor, location.tensor)]
        if recording is not None:
            moves.insert(0, (new.recording, location.recording))
            location.tensor.unlink(missing_ok=True)  # it comes back last, so a trace never has old and new files
        for written, target in moves:
            target.parent.mkdir(exist_ok=True)
            written.replace(target)


def write_files(location: Location, trace: Trace, recording: Recording | None) -> None:
    """Write a trace, and its Recording if given, to a place that no reader sees yet."""
    write_arrays(location.labels, trace.labels)
    write_arrays(location.tensor, trace.tensor)
    if recording is not None:
        write_recording(location.recording, recording)


def copy_files(source: Location, target: Location) -> None:
    """Copy a trace byte for byte, with its Recording if it has one. The caller holds the lock of the target."""
    recording = [(source.recording, target.recording)] if source.recording.exists() else []
    for original, copy in (*recording, (source.labels, target.labels), (source.tensor, target.tensor)):
        with original.open("rb") as reader, atomic_write(copy) as writer:
            shutil.copyfileobj(reader, writer)


@contextmanager
def updated_profile(folder: Path) -> Iterator[Callable[[Location], Location]]:
    """Yield a function that says where to write a window of the profile in `folder`. The caller holds the lock.

    Readers get all that was written there in one step, when the block ends without an error.
    """
    with updated_folder(folder) as new:
        yield lambda window: loose_trace(new / window.folder.name)
