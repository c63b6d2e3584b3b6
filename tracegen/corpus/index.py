"""What a corpus holds, and loading it for a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tracegen.corpus.groups import group_from_path
from tracegen.corpus.layout import Location, find_traces
from tracegen.errors import InputError
from tracegen.labels.taxonomy import Label
from tracegen.progress import track
from tracegen.traces.npz import MAX_ARRAY_BYTES
from tracegen.traces.recording_file import read_recording
from tracegen.traces.steps import StepKind, Steps, make_steps
from tracegen.traces.trace_file import read_trace


@dataclass(frozen=True)
class Entry:
    """One trace, without its tensor."""

    location: Location
    group: str
    label: Label
    """The dominant class."""
    source: str = "measured"
    channel_set: str = "counters"
    has_recording: bool = False
    l1_labels: tuple[str, ...] = ()
    l2_labels: tuple[str, ...] = ()
    n_kernels: int = 0
    n_unique_kernels: int = 0
    n_bins: int = 0
    device: str = "unknown"
    flags: tuple[str, ...] = ()
    max_bytes: int = MAX_ARRAY_BYTES

    @property
    def path(self) -> str:
        return self.location.path

    def offers(self, channel_set: str, kind: StepKind) -> bool:
        if self.has_recording:
            return channel_set in (self.channel_set, "launch")
        return (channel_set, kind) == (self.channel_set, "bins")

    def load(self, channel_set: str, kind: StepKind) -> Steps:
        if (channel_set, kind) == (self.channel_set, "bins"):
            return read_trace(self.location.tensor, self.location.labels, self.max_bytes).steps
        return make_steps(read_recording(self.location.recording, self.max_bytes), channel_set, kind)


def read_entry(location: Location, max_bytes: int = MAX_ARRAY_BYTES) -> Entry:
    trace = read_trace(location.tensor, location.labels, max_bytes)
    meta = trace.meta
    device = meta.device.get("name") if meta and isinstance(meta.device, dict) else meta and meta.device
    return Entry(
        location,
        group=meta.group if meta and meta.group else group_from_path(location.motif, location.variant),
        label=trace.steps.label,
        source=meta.source if meta else "measured",
        channel_set=trace.channel_set,
        has_recording=location.recording.exists(),
        l1_labels=trace.l1_labels,
        l2_labels=trace.l2_labels,
        n_kernels=trace.n_kernels,
        n_unique_kernels=trace.n_unique_kernels,
        n_bins=len(trace.steps),
        device=str(device or "unknown"),
        flags=meta.flags if meta else (),
        max_bytes=max_bytes,
    )


def read_index(root: Path, max_bytes: int = MAX_ARRAY_BYTES) -> list[Entry]:
    """Every trace of a corpus, checked and sorted by path."""
    locations = find_traces(root)
    if not locations:
        raise InputError(f"{root}: holds no traces; fill it with `tracegen capture` or `tracegen import`")
    return [read_entry(location, max_bytes) for location in track(locations, "Indexing")]


def common_source(entries: Sequence[Entry]) -> str:
    examples = {entry.source: entry for entry in entries}
    if len(examples) > 1:
        listed = " and ".join(f"{source} ({entry.location.name})" for source, entry in examples.items())
        raise InputError(f"{entries[0].location.root}: mixes {listed} traces; keep them under separate roots")
    return entries[0].source


def richest_common_set(entries: Sequence[Entry]) -> str:
    return "counters" if all(entry.channel_set == "counters" for entry in entries) else "launch"


def load_steps(entries: Sequence[Entry], channel_set: str, kind: StepKind) -> list[Steps]:
    for entry in entries:
        if not entry.offers(channel_set, kind):
            has = f"`{entry.channel_set}` channels" + ("" if entry.has_recording else " in time bins")
            raise InputError(
                f"{entry.location.tensor}: has only {has}, and the model reads `{channel_set}` channels in "
                f"{kind}; use a model with channels={entry.channel_set} steps=bins, or another corpus"
            )
    return [entry.load(channel_set, kind) for entry in track(entries, "Loading")]
