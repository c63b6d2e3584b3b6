"""Reads what `predict` is given: a profile, or a trace of a corpus."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from tracegen.corpus.layout import trace_at
from tracegen.readers.profile import read_profile
from tracegen.system.errors import InputError
from tracegen.traces.channels import SHAPE_SET, channel_names, channel_values, missing_channels, sets_in, sets_of
from tracegen.traces.npz import array_names, is_archive
from tracegen.traces.recording import SHAPE_COLUMNS, Context, Floats, Provenance, Recording


@dataclass(frozen=True)
class Profile:
    """A Recording to label, with the channel values that a model can read from it."""

    recording: Recording
    stored: dict[str, Floats] = field(default_factory=dict)
    """[channels, launches] of a set that the file holds as such. Others are computed only if a model needs them."""

    @cached_property
    def sets(self) -> tuple[str, ...]:
        """The channel sets of which the file has at least one channel."""
        return tuple(dict.fromkeys([SHAPE_SET, *sets_of(self.recording), *self.stored]))

    def read_as(self, channel_set: str) -> Floats:
        """Return a model's input as [channels, launches], NaN where missing. `channel_set` may join sets with `+`."""
        return np.vstack(
            [self.stored[n] if n in self.stored else channel_values(self.recording, n) for n in sets_in(channel_set)]
        )

    def missing(self, channel_set: str) -> list[str]:
        """Return the names of the set's channels for which no launch has a value."""
        names = channel_names(channel_set)
        if channel_set in self.stored:
            return [name for name, row in zip(names, self.stored[channel_set], strict=True) if np.isnan(row).all()]
        return list(missing_channels(self.recording, channel_set) if channel_set in self.sets else names)


def read_input(path: Path, max_bytes: int, max_array_bytes: int) -> Profile:
    """Read a profiler's file, a stored Recording or a trace of a corpus. Raises `InputError` for anything else.

    `max_bytes` limits the size of a profiler's file, and `max_array_bytes` that of the arrays in an npz file.
    """
    if trace := trace_at(path):
        path = trace.fullest
    if not trace and not is_archive(path):
        return Profile(read_profile(path, max_bytes))
    arrays = array_names(path)
    if arrays and not arrays & {"launches", "data"}:
        raise InputError(
            f"{path}: is an archive, but not a trace; unpack it if it holds profiles, or give a model as ckpt="
        )
    if "launches" in arrays:
        from tracegen.traces.recording_file import read_recording

        return Profile(read_recording(path, max_array_bytes))
    return _from_tensor(path, max_array_bytes)


def _from_tensor(path: Path, max_bytes: int) -> Profile:
    """A trace without its Recording, as KernelSight's are. A launch has the channels of the bin at its middle."""
    from tracegen.traces.trace_file import launch_times, read_tensor

    tensor = read_tensor(path, max_bytes, ["kernel_names"])
    times = launch_times(tensor.arrays)
    if times is None or not len(times[0]) or (times[1] < times[0]).any():
        raise InputError(
            f"{path}: has no valid launch times in `kernels` and `time_edges_ns`; score it with `tracegen evaluate`"
        )
    order = np.argsort(times[0], kind="stable")
    start, end, edges = times[0][order], times[1][order], times[2]
    listed = tensor.arrays.get("kernel_names", np.zeros(0)).ravel().astype(np.str_)
    names, name_id = np.unique(listed[order] if len(listed) == len(order) else [""] * len(order), return_inverse=True)
    zeros = np.zeros(len(start), np.int64)
    recording = Recording(
        start_ns=start,
        end_ns=end,
        device=zeros,
        stream=zeros,
        name_id=name_id,
        names=tuple(names.tolist()),
        shape=np.full((len(start), len(SHAPE_COLUMNS)), np.nan),
        context_id=zeros,
        contexts=(Context(),),
        provenance=Provenance(
            "simulated" if tensor.meta and tensor.meta.source == "simulated" else "measured",
            "trace",
            flags=tensor.meta.flags if tensor.meta else (),
        ),
    )
    middle = (np.searchsorted(edges, (start + end) // 2, "right") - 1).clip(0, len(edges) - 2)
    return Profile(recording, {tensor.channel_set: tensor.steps.values[:, middle].astype(float)})
