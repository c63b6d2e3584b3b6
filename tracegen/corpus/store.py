"""Adding Recordings to a corpus."""

from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from tracegen.corpus.index import read_entry
from tracegen.corpus.layout import IMPORTED, Location, find_recordings, find_traces
from tracegen.errors import InputError
from tracegen.files import safe_name
from tracegen.traces.npz import write_arrays
from tracegen.traces.recording import Provenance, Recording
from tracegen.traces.recording_file import read_provenance, read_recording, write_recording
from tracegen.traces.trace import make_trace


def corpus_lock(root: Path) -> FileLock:
    """Held by whoever writes to the corpus. It dies with its process."""
    root.mkdir(parents=True, exist_ok=True)
    return FileLock(root / ".lock")


def require_source(root: Path, source: str) -> None:
    """Refuse to put measured traces beside simulated ones, or the other way round."""
    sources = [read_entry(location).source for location in find_traces(root)[:1]]
    for found in sources or [read_recording(at.recording).provenance.source for at in find_recordings(root)[:1]]:
        if found != source:
            raise InputError(f"{root}: holds {found} traces, and these are {source}; give another root=DIR")


def stored_provenance(location: Location) -> Provenance | None:
    """None where there is no Recording, or a damaged one."""
    try:
        return read_provenance(location.recording)
    except InputError:
        return None


def store(location: Location, recording: Recording, *, overwrite: bool = False) -> bool:
    """Write a Recording and its trace. False if a finished trace is there already."""
    tensor, labels = make_trace(recording)
    with corpus_lock(location.root):
        if location.tensor.exists() and not overwrite:
            return False
        location.tensor.unlink(missing_ok=True)
        write_recording(location.recording, recording)
        write_arrays(location.labels, labels)
        write_arrays(location.tensor, tensor)
    return True


def profile_windows(root: Path, recording: Recording, name: str, digest: str) -> Iterator[tuple[Location, Recording]]:
    """A profile's windows of launches, each with its place in the corpus.

    The folder ends in a digest of the profile's content. So a profile is stored once under
    any file name, and two profiles of one name are both kept.
    """
    profiles = Location(root, IMPORTED, "").folder
    with corpus_lock(root):
        folder = next(profiles.glob(f"*-{digest}"), profiles / f"{safe_name(name)}-{digest}")
        folder.mkdir(parents=True, exist_ok=True)
    for index, window in enumerate(recording.windows()):
        yield Location(root, IMPORTED, f"{folder.name}/w{index:05d}"), window


def store_profile(root: Path, recording: Recording, name: str) -> tuple[int, int]:
    """Store the windows that the corpus lacks. Returns how many traces the profile has, and how many are new.

    It knows a profile by its group. `import_profile` goes by the identity, so that several can share a group.
    """
    digest = safe_name(recording.provenance.group.rpartition(":")[2])
    new = [store(place, window) for place, window in profile_windows(root, recording, name, digest)]
    return len(new), sum(new)
