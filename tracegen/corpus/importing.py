"""Adding a profile to a corpus, with what the user states about it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import json, structs

from tracegen.corpus.layout import IMPORTED, Location, profile_folders
from tracegen.corpus.mending import holds
from tracegen.corpus.privacy import lists_its_hosts
from tracegen.corpus.store import corpus_lock, updated_profile, write_files
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.files import safe_name, scratch_path
from tracegen.traces.labelling import DECLARED, NAME, launch_labels
from tracegen.traces.recording import Credit, LabelPolicy, Recording
from tracegen.traces.recording_file import read_header, read_recording
from tracegen.traces.replays import paired_launches
from tracegen.traces.trace_file import make_trace, read_trace
from tracegen.traces.versions import RECORDING, UnknownVersion


@dataclass(frozen=True)
class ImportSettings:
    """What the user states about a profile. None keeps a setting as it is, and an empty text clears it."""

    label: str | None = None
    """The L1 or L2 class of every launch."""
    names: bool | None = None
    """Whether kernel names label the launches that operators do not."""
    group: str | None = None
    fallback: str | None = None
    """The class of the launches that no operator labels, as judged from names."""
    credit: Credit | None = None

    @classmethod
    def of(cls, recording: Recording) -> "ImportSettings":
        """The settings that `recording` was imported with."""
        policy, provenance = recording.label_policy, recording.provenance
        return cls(recording.declared or "", policy.names, provenance.group, policy.fallback or "", provenance.credit)

    def applied_to(self, recording: Recording) -> Recording:
        """A copy of `recording` with these settings. Where one is None, the Recording keeps its own."""
        merged = replace(
            ImportSettings.of(recording), **{key: value for key, value in vars(self).items() if value is not None}
        )
        group = merged.group or f"profile:{recording.provenance.identity}"
        return replace(
            recording,
            declared=merged.label or None,
            label_policy=LabelPolicy(bool(merged.label), merged.fallback or None, bool(merged.names)),
            provenance=structs.replace(recording.provenance, group=group, credit=merged.credit),
        )


class Imported(NamedTuple):
    """What `import_profile` did: the windows of the profile, and how many of their traces are new or rewritten."""

    recording: Recording
    """With all that was stated about it, now or in an earlier import."""
    windows: list[Recording]
    """As they are stored, which may be with the operators of an earlier capture."""
    new: int
    updated: int


def import_profile(root: Path, recording: Recording, name: str, settings: ImportSettings) -> Imported:
    """Store a profile in the corpus `root` as windows of launches, in a folder named after `name`.

    The folder is `<name>-<identity>`, where the identity stands for the profile's content. So a profile is stored
    once under any file name, and two profiles with one name are both kept. Its traces are rewritten if they are
    damaged, if `settings` or today's rules change them, or if this file holds more. Readers get all of that in one
    step, or none of it.
    """
    identity, windows = recording.provenance.identity, list(recording.windows())
    new, updated, stored = 0, 0, []
    with corpus_lock(root):
        name = profile_folders(root).get(identity, f"{safe_name(name)}-{identity}")
        places = [Location(root, IMPORTED, f"{name}/w{index:05d}") for index in range(len(windows))]
        folder, earlier = places[0].folder.parent, stored_settings(places)
        if not earlier and any(place.fullest.exists() for place in places):
            notice(
                f"{folder}: its files are too damaged to show which label=, labels= and group= it was imported with; "
                "give them again."
            )
        recording = settings.applied_to(earlier.applied_to(recording) if earlier else recording)
        settings = ImportSettings.of(recording)
        with updated_profile(folder) as aside:
            for place, read in zip(places, windows, strict=True):
                old = _stored(place)
                kept = old if old and read_header(place.recording).format_version == RECORDING.version else None
                window = settings.applied_to(read)
                if old and np.array_equal(old.start_ns, read.start_ns):
                    window = _merged(settings.applied_to(kept), window) if kept else _renewed(old, window)
                trace = make_trace(window)
                stored.append(window)
                same = kept and ImportSettings.of(kept) == settings and _amount(window) <= _amount(kept)
                if not (holds(place, trace) and same and kept and _captured(kept) == _captured(window)):
                    write_files(aside(place), trace, window)
                    updated += place.tensor.exists()
                    new += not place.tensor.exists()
        for index in takewhile(lambda i: (folder / f"w{i:05d}").exists(), count(len(windows))):
            with scratch_path(folder.parent) as scratch:  # an earlier release kept launches that are now left out
                (folder / f"w{index:05d}").replace(scratch)
    return Imported(recording, stored, new, updated)


def stored_settings(places: Sequence[Location]) -> ImportSettings | None:
    """What the profile whose windows are at `places` was imported with. None if no sound file shows it."""
    first = next(filter(None, map(_stored, places)), None)
    return ImportSettings.of(first) if first else _recovered(places)


def _stored(place: Location) -> Recording | None:
    """None where the Recording is absent or damaged."""
    try:
        return read_recording(place.recording)
    except UnknownVersion:
        raise
    except InputError as error:
        if isinstance(error.__context__, PermissionError):  # it may be sound, and hold more than this profile
            raise InputError(
                f"{place.recording}: may not be read; change its permissions, or give another root=DIR"
            ) from None
        return None


def _recovered(places: Sequence[Location]) -> ImportSettings | None:
    """The settings that the traces show, for a profile with no sound Recording."""
    traces = []
    for place in places:
        with suppress(InputError):
            traces.append(read_trace(place.tensor, place.labels))
    if not traces or not (meta := traces[0].meta):
        return None
    origins = {i for trace in traces if trace.steps.origins is not None for i in trace.steps.origins.tolist()}
    label = traces[0].steps.label.name if DECLARED in origins else None
    return ImportSettings(label, NAME in origins, meta.group, credit=meta.credit)


def _amount(r: Recording) -> int:
    """How many values a Recording has beyond those that its identity covers."""
    arrays = (r.shape, *r.metrics.values(), *r.samples.metrics.values())
    numbers = sum(np.isfinite(values).sum() for values in arrays)
    return len(r.spans) + len(r.graphs) + lists_its_hosts(r.provenance) + numbers


def _captured(r: Recording) -> bytes:
    """The contexts of a Recording that has some from a capture, in a form that is equal after storing."""
    return json.encode(r.contexts) if paired_launches(r) else b""


def _renewed(stored: Recording, read: Recording) -> Recording:
    """Today's reading of a window that an earlier release stored, with the metrics that only the stored one has."""
    samples = max(read.samples, stored.samples, key=lambda samples: len(samples.metrics))
    return replace(read, metrics=stored.metrics | read.metrics, units=stored.units | read.units, samples=samples)


def _merged(stored: Recording, read: Recording) -> Recording:
    """Two exports of one run may hold different things. This is the fuller, with the other's further metrics."""
    hides_labels = not np.array_equal(launch_labels(stored), launch_labels(read))  # as the names in an export may
    is_fuller = _amount(read) > _amount(stored) or hides_labels
    if paired_launches(stored) or paired_launches(read):
        is_fuller = paired_launches(read) >= paired_launches(stored)
    less, more = (stored, read) if is_fuller else (read, stored)
    return replace(more, metrics=less.metrics | more.metrics, units=less.units | more.units)
