"""Finds damaged traces, so that capturing or importing them again mends them."""

import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from tracegen.corpus.index import IndexCache, read_entry, stamp_of
from tracegen.corpus.layout import Location
from tracegen.corpus.store import corpus_lock, write_trace
from tracegen.system.console import notice, track
from tracegen.system.errors import InputError
from tracegen.system.files import earlier_folder, remove_abandoned
from tracegen.traces.recording_file import read_recording
from tracegen.traces.trace_file import make_trace
from tracegen.traces.versions import UnknownVersion

_ANY_SIZE = sys.maxsize
"""A large array is no damage."""


def damage_of(location: Location) -> str | None:
    """What is wrong with the files at `location`. None if they are sound, absent, forbidden or of a later version."""
    if location.recording.exists() and (damage := _refusal(lambda: read_recording(location.recording, _ANY_SIZE))):
        return damage
    return _refusal(lambda: read_entry(location, _ANY_SIZE)) if location.tensor.exists() else None


def mend(root: Path, locations: Iterable[Location]) -> None:
    """Leave no damaged trace at these `locations` of the corpus `root`, and nothing anywhere that a kill cut short.

    A trace is built again from its Recording. If that is damaged or absent too, the files move to `root/earlier/<n>`,
    and so the trace counts as missing. Files that were sound at the last call and have not changed are not read.
    """
    remove_abandoned(root)
    cache = IndexCache(root, bool, "sound")
    stamps = {at: stamp for at in locations if max(stamp := stamp_of(at)) >= 0}
    sound = dict(cache.rows)
    if unknown := [at for at, stamp in stamps.items() if sound.get(at.path) != (stamp, True)]:
        for location in track(unknown, "Checking"):
            if damage_of(location):
                _mend(location)
            else:
                sound[location.path] = stamps[location], True
    cache.save(sound)


def _mend(location: Location) -> None:
    with corpus_lock(location.root):
        if not (damage := damage_of(location)):  # another process was writing it
            return
        try:
            recording = read_recording(location.recording, _ANY_SIZE)
        except InputError:
            earlier = earlier_folder(location.root)
            for path in filter(Path.exists, (location.tensor, location.labels, location.recording)):
                shutil.move(path, earlier / f"{path.name}.damaged")  # under its own name, it would pass for a trace
            notice(f"{damage}. The trace counts as missing, and its files are kept in {earlier}.")
        else:
            write_trace(location, make_trace(recording))
            notice(f"{damage}. The trace was built again from its Recording.")


def _refusal(read: Callable[[], object]) -> str | None:
    """The cause of the reader's refusal, without its remedy."""
    try:
        read()
    except UnknownVersion:
        return None
    except InputError as error:
        if isinstance(error.__context__, PermissionError):  # such as another user's file in a shared corpus
            return None
        return str(error).rpartition("; ")[0] or str(error)
    return None
