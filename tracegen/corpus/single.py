"""One trace that a user names by its folder or by one of its files, in a corpus or not."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tracegen.corpus.index import Entry, read_entry, read_index
from tracegen.corpus.layout import Location, find_traces, group_from_path, loose_trace, trace_at
from tracegen.corpus.programs import kernels_of
from tracegen.labels.taxonomy import UNLABELLED
from tracegen.traces.channels import channel_names, sets_in, sets_of
from tracegen.traces.npz import array_names
from tracegen.traces.recording_file import read_recording
from tracegen.traces.steps import StepKind, Steps, make_steps
from tracegen.traces.trace_file import read_tensor


@dataclass(frozen=True)
class Single:
    """A whole trace, or only its Recording, or only its tensor."""

    place: Location | Path
    """The trace's folder, or a file that lies in none."""
    entry: Entry
    """Its group is empty if no file states one."""
    lone_file: Path | None = None
    """The one file to read, unless the trace is whole."""

    @classmethod
    def at(cls, path: Path, max_bytes: int) -> "Single | None":
        """The trace at `path`, or None if that is something else."""
        trace = trace_at(path)
        if not trace and not array_names(path) & {"data", "launches"}:
            return None
        if trace and trace.tensor.exists() and trace.labels.exists():
            return cls(trace, read_entry(trace, max_bytes))
        file = trace.fullest if trace else path
        entry = Entry(loose_trace(file), "", UNLABELLED, max_bytes=max_bytes)
        if "launches" in array_names(file):
            recording = read_recording(file, max_bytes)
            source: str = recording.provenance.source
            sets, group = sets_of(recording), recording.provenance.group
            entry = replace(entry, channel_set=sets[0], recorded_sets=sets, has_recording=True)
            entry = replace(entry, kernels=kernels_of(recording) if recording.provenance.identity else b"")
        else:
            tensor = read_tensor(file, max_bytes)
            source, group = (tensor.meta.source, tensor.meta.group) if tensor.meta else ("measured", "")
            entry = replace(entry, channel_set=tensor.channel_set)
        return cls(trace or path, replace(entry, source=source, group=group, stored_group=group), file)

    def load(self, channel_set: str, kind: StepKind) -> Steps:
        """Read it as `Entry.load` does. Its entry must offer these channels and steps."""
        if not self.lone_file:
            return self.entry.load(channel_set, kind)
        if self.entry.has_recording:
            return make_steps(read_recording(self.lone_file, self.entry.max_bytes), channel_set, kind)
        steps = read_tensor(self.lone_file, self.entry.max_bytes).steps
        values = np.full((len(channel_names(channel_set)), len(steps)), np.nan, np.float32)
        values[sets_in(channel_set)[self.entry.channel_set]] = steps.values
        return replace(steps, values=values)

    def among_others(self) -> tuple[Entry, list[Entry]]:
        """Its entry in the corpus that it lies in, with all that corpus's entries. Outside of one, it stands alone."""
        folder = self.entry.location.folder.absolute()
        for root in (above.parent for above in folder.parents if above.name == "kernels" and not self.lone_file):
            corpus = read_index(root, self.entry.max_bytes) if find_traces(root) else []
            for entry in corpus:
                if entry.location.folder == folder:
                    return entry, corpus
        is_nameless = self.entry.group == group_from_path("", "")
        entry = replace(self.entry, group="") if is_nameless else self.entry
        return entry, [entry]
