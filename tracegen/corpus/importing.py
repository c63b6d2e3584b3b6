"""Adding a profile to a corpus, with what the user states about it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from tracegen.corpus.store import profile_windows, store
from tracegen.traces.npz import is_intact
from tracegen.traces.recording import Credit, LabelPolicy, Recording
from tracegen.traces.recording_file import read_recording, stored_version
from tracegen.traces.versions import RECORDING


@dataclass(frozen=True)
class Statement:
    """What a profile does not say of itself. None leaves a thing as it is, and empty text takes it back."""

    label: str | None = None
    """The L1 or L2 class of every launch."""
    names: bool | None = None
    """Whether kernel names label the launches that operators do not."""
    group: str | None = None
    assumed: str | None = None
    """The class of the launches that no operator labels, as judged from names."""
    credit: Credit | None = None

    @classmethod
    def of(cls, recording: Recording) -> "Statement":
        policy, provenance = recording.label_policy, recording.provenance
        return cls(recording.declared or "", policy.names, provenance.group, policy.assumed or "", provenance.credit)

    def applied_to(self, recording: Recording) -> Recording:
        own = replace(Statement.of(recording), **{key: value for key, value in vars(self).items() if value is not None})
        group = own.group or f"profile:{recording.provenance.identity}"
        return replace(
            recording,
            declared=own.label or None,
            label_policy=LabelPolicy(bool(own.label), own.assumed or None, bool(own.names)),
            provenance=structs.replace(recording.provenance, group=group, credit=own.credit),
        )


class Imported(NamedTuple):
    recording: Recording
    """With all that was stated about it, now or in an earlier import."""
    traces: int
    new: int
    updated: int
    earlier_group: str | None
    """The group that it had in the corpus before, if that was another."""


def import_profile(root: Path, recording: Recording, name: str, statement: Statement) -> Imported:
    """Store a profile once, as windows of launches.

    Traces that are there already are written again if the statement changes them, or if an older format held less.
    """
    traces = new = updated = 0
    earlier = None
    for place, window in profile_windows(root, recording, name):
        stored = read_recording(place.recording) if is_intact(place.recording) else None
        earlier = earlier or (Statement.of(stored) if stored else None)
        is_current = stored is not None and stored_version(place.recording) == RECORDING.version
        window = statement.applied_to((earlier or Statement()).applied_to(stored if stored and is_current else window))
        traces += 1
        if not place.tensor.exists():
            new += store(place, window)
        elif not (stored and is_current and Statement.of(stored) == Statement.of(window)):
            updated += store(place, window, overwrite=True)
    recording = statement.applied_to((earlier or Statement()).applied_to(recording))
    moved = earlier and earlier.group != recording.provenance.group
    return Imported(recording, traces, new, updated, earlier.group if earlier and moved else None)
