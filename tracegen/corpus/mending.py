"""Finds damaged traces, so that capturing or importing them again mends them."""

import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracegen.corpus.index import IndexCache, read_entry, stamp_of
from tracegen.corpus.layout import Location
from tracegen.corpus.store import corpus_lock, write_trace
from tracegen.system.console import notice, track
from tracegen.system.errors import InputError
from tracegen.system.files import earlier_folder, remove_abandoned
from tracegen.traces.npz import Arrays, array_names, read_arrays
from tracegen.traces.recording import Recording
from tracegen.traces.recording_file import read_recording, write_recording
from tracegen.traces.trace_file import Trace, make_trace, read_tensor
from tracegen.traces.versions import UnknownVersion

_ANY_SIZE = sys.maxsize
"""A large array is no damage."""

Spare = Callable[[Location], Recording | None]
"""Gives a Recording to take the place of a damaged one, if it has any."""


def damage_of(location: Location) -> str | None:
    """What is wrong with the files at `location`. None if they are sound, absent, forbidden or of a later version."""
    if location.recording.exists() and (damage := _refusal(lambda: read_recording(location.recording, _ANY_SIZE))):
        return damage
    return _refusal(lambda: read_entry(location, _ANY_SIZE)) if location.tensor.exists() else None


def holds(location: Location, trace: Trace) -> bool:
    """Whether the files at `location` are sound and are `trace`. Forbidden ones and later versions are refused."""
    try:
        read_tensor(location.tensor, _ANY_SIZE)
        return _same(location.tensor, trace.tensor) and _same(location.labels, trace.labels)
    except InputError as error:
        if not _is_damage(error):
            raise
        return False


def _same(path: Path, arrays: Arrays) -> bool:
    stored = read_arrays(path, sorted(array_names(path) | arrays.keys()), (), _ANY_SIZE)
    return stored.keys() == arrays.keys() and all(_equal(stored[key], arrays[key]) for key in arrays)


def _equal(a: NDArray[Any], b: NDArray[Any]) -> bool:
    if (a.shape, a.dtype.kind) != (b.shape, b.dtype.kind):
        return False
    # Another processor may round the last bit otherwise.
    return np.allclose(a, b, rtol=1e-6, atol=0) if a.dtype.kind == "f" else np.array_equal(a, b)


def mend(root: Path, locations: Iterable[Location], spare: Spare = lambda _: None) -> None:
    """Leave no damaged trace at these `locations` of the corpus `root`, and nothing anywhere that a kill cut short.

    A trace is built again from its Recording. If that is damaged or absent too, the files move to `root/earlier/<n>`,
    and the trace is built from the `spare` or else counts as missing. Files that were sound at the last call and have
    not changed are not read.
    """
    remove_abandoned(root)
    cache = IndexCache(root, bool, "sound")
    stamps = {at: stamp for at in locations if max(stamp := stamp_of(at)) >= 0}
    sound = dict(cache.rows)
    if unknown := [at for at, stamp in stamps.items() if sound.get(at.path) != (stamp, True)]:
        for location in track(unknown, "Checking"):
            if damage_of(location):
                _mend(location, spare)
            else:
                sound[location.path] = stamps[location], True
    cache.save(sound)


def _mend(location: Location, spare: Spare) -> None:
    with corpus_lock(location.root):
        if not (damage := damage_of(location)):  # another process was writing it
            return
        try:
            recording = read_recording(location.recording, _ANY_SIZE)
        except InputError:
            other, earlier = spare(location), earlier_folder(location.root)
            for path in filter(Path.exists, (location.tensor, location.labels, location.recording)):
                kept = earlier / f"{path.name}.damaged"  # under its own name, it would pass for a trace
                (shutil.copyfile if other else shutil.move)(path, kept)
            if other:  # the Recording comes last, so that the trace counts as damaged until it is whole
                write_trace(location, make_trace(other))
                write_recording(location.recording, other)
            fate = "was replaced" if other else "counts as missing"
            notice(f"{damage}. The trace {fate}, and its files are kept in {earlier}.")
        else:
            write_trace(location, make_trace(recording))
            notice(f"{damage}. The trace was built again from its Recording.")


def _refusal(read: Callable[[], object]) -> str | None:
    """The cause of the reader's refusal, without its remedy."""
    try:
        read()
    except InputError as error:
        if _is_damage(error):
            return str(error).rpartition("; ")[0] or str(error)
    return None


def _is_damage(error: InputError) -> bool:
    """A later version is none, and nor is a forbidden file, such as another user's in a shared corpus."""
    return not isinstance(error, UnknownVersion) and not isinstance(error.__context__, PermissionError)
