"""Keeps the traces of stored profiles as today's rules derive them from their Recordings."""

import hashlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from tracegen.corpus.importing import ImportSettings
from tracegen.corpus.index import IndexCache, Rows, stamp_of
from tracegen.corpus.layout import Location, by_profile, find_traces
from tracegen.corpus.mending import holds
from tracegen.corpus.store import corpus_lock, updated_profile, write_files
from tracegen.labels.taxonomy import Label
from tracegen.system.console import track
from tracegen.traces.recording import Recording
from tracegen.traces.recording_file import read_recording
from tracegen.traces.trace_file import Trace, make_trace


def derive_again(root: Path, stated: Mapping[Path, ImportSettings]) -> int:
    """Rewrite the profiles' traces in `root` that differ from what their Recordings give. Returns how many did.

    `stated` has new settings for some profiles, by their folder. Each profile changes in one step. One is not read if
    its files, its settings and the source of the rules are as they were at the last call.
    """
    index = IndexCache(root, str, "derived")
    current, rewritten = dict(index.rows), 0

    def rows(folder: Path, places: Sequence[Location]) -> Rows:
        basis = f"{_rules_digest()} {stated.get(folder)!a}"
        return {place.path: (stamp_of(place), basis) for place in places}

    profiles = by_profile(find_traces(root)).items()
    unknown = [profile for profile in profiles if not rows(*profile).items() <= current.items()]
    for folder, places in track(unknown, "Checking labels"):
        settings, checked = stated.get(folder, ImportSettings()), rows(folder, places)
        if any(_outdated(places, settings)):  # before any lock, since a current corpus may be read-only
            with corpus_lock(root):
                with updated_profile(folder) as aside:
                    for place, trace, recording in _outdated(places, settings):
                        write_files(aside(place), trace, recording)
                        rewritten += 1
                checked = rows(folder, places)
        current |= checked
    index.save(current)
    return rewritten


def _outdated(places: Sequence[Location], settings: ImportSettings) -> Iterator[tuple[Location, Trace, Recording]]:
    for place in places:
        stored = read_recording(place.recording)
        trace = make_trace(recording := settings.applied_to(stored))
        if not holds(place, trace) or ImportSettings.of(recording) != ImportSettings.of(stored):
            yield place, trace, recording


@cache
def _rules_digest() -> str:
    """Of all the source that turns a Recording and its settings into a trace."""
    packages = [Path(inspect.getfile(member)).parent for member in (Label, Trace)]
    files = [file for package in packages for file in sorted(package.rglob("*.py"))]
    files.append(Path(inspect.getfile(ImportSettings)))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
