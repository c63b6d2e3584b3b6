"""The registry of channel sets, and their values for a Recording's launches and time bins.

An argument called `channel_set` names one set, or several joined by `+`, as in `counters+throughput`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import accumulate

import numpy as np

from tracegen.system.errors import InputError
from tracegen.traces import formulas
from tracegen.traces.binning import Bins
from tracegen.traces.formulas import LAUNCH_BITS
from tracegen.traces.recording import Floats, Ints, Recording


class Scale(Enum):
    """The kind of values that a set holds. It decides which features and augmentations a model uses."""

    FRACTIONS = auto()
    """Hardware counters, each from 0 to 1."""
    LAUNCH_SHAPES = auto()
    """Logarithms of the sizes in `LAUNCH_BITS`. Every Recording has at least the duration."""


@dataclass(frozen=True)
class Channels:
    """One set of channels."""

    names: tuple[str, ...]
    compute: Callable[[Recording], Floats]
    """Gives [channels, launches], NaN where a channel is missing."""
    families: Mapping[str, slice] = field(default_factory=dict)
    """Channels that measure the same kind of thing, and so may stand in for each other."""
    scale: Scale = Scale.FRACTIONS
    in_tensors: bool = False
    """Whether `tensor_input.npz` can hold this set. Any other is computed from the trace's Recording."""
    ratios: tuple[tuple[str, str], ...] = ()
    """Pairs of channels whose ratio a model is given too."""
    sampled: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For a channel that Nsight Systems can sample over time, the names of that percentage in its versions."""
    duplicates: tuple[str, ...] = ()
    """Channels that another set has too. A Recording with only these does not count as having this set."""
    read: int | None = None
    """A model reads only this many of the first channels. None means all of them."""
    configuration: slice = field(default_factory=lambda: slice(None))
    """The channels that are equal when the same kernel runs again on the same problem."""


REGISTRY: dict[str, Channels] = {
    "counters": Channels(
        formulas.COUNTER_NAMES,
        formulas.counters,
        families={
            "pipes": slice(0, 7),
            "memory access and stalls": slice(7, 13),
            "sampled throughput": slice(13, 17),
            "instruction mix": slice(17, 24),
        },
        in_tensors=True,
        ratios=(
            ("pipe: xu", "pipe: fma"),
            ("pipe: fma", "pipe: alu"),
            ("pipe: alu", "pipe: lsu"),
            ("pipe: fma", "pipe: lsu"),
            ("pipe: xu", "pipe: lsu"),
            ("pipe: cbu", "pipe: lsu"),
            ("DRAM Read Bandwidth [Throughput %]", "DRAM Write Bandwidth [Throughput %]"),
            ("sass_compute_fma", "sass_memory_global"),
            ("sass_memory_shared", "sass_memory_global"),
        ),
        sampled={
            "SMs Active [Throughput %]": ("SMs Active", "SM Active"),
            "DRAM Read Bandwidth [Throughput %]": ("DRAM Read Bandwidth", "DRAM Read Throughput"),
            "DRAM Write Bandwidth [Throughput %]": ("DRAM Write Bandwidth", "DRAM Write Throughput"),
            "Tensor Active [Throughput %]": ("Tensor Active", "Tensor Active / FP16 Active"),
        },
    ),
    "throughput": Channels(
        formulas.THROUGHPUT_NAMES,
        formulas.throughput,
        families={"share of peak": slice(0, 3), "cache hit rates": slice(3, 5), "achieved occupancy": slice(5, 6)},
        ratios=(("throughput: sm", "throughput: memory"), ("throughput: sm", "throughput: dram")),
        duplicates=("throughput: l2_hit",),
    ),
    # Occupancy, the last channel, is not read: it follows from the others and the GPU, and so names the GPU.
    "launch": Channels(
        formulas.LAUNCH_NAMES,
        formulas.launch_shapes,
        families={"duration": slice(0, 1), "grid": slice(1, 4), "block": slice(4, 7), "resources": slice(7, 10)},
        scale=Scale.LAUNCH_SHAPES,
        in_tensors=True,
        read=len(LAUNCH_BITS),
        configuration=slice(1, -1),
    ),
}

HARDWARE_SETS = tuple(name for name, channels in REGISTRY.items() if channels.scale is Scale.FRACTIONS)
"""The sets that only a profiler of counters gives."""
SHAPE_SET = "launch"
"""The set that every Recording has."""

_PERCENT = " [Throughput %]"
"""Newer versions of Nsight Systems end a sampled metric's name with this."""


def joined(sets: Iterable[str]) -> str:
    """Join names of sets with `+`, in the registry's order. An unknown name raises `InputError`."""
    chosen = {name for text in sets for name in text.split("+")}
    if not chosen or not chosen <= REGISTRY.keys():
        raise InputError(
            f"channels={'+'.join(sorted(chosen))} is unknown; give auto, one of {', '.join(REGISTRY)}, "
            "or several joined by +"
        )
    return "+".join(name for name in REGISTRY if name in chosen)


def sets_in(channel_set: str) -> dict[str, slice]:
    """Return each set that `channel_set` names, with the slice of rows that its channels take in the stacked array."""
    sizes = {name: len(REGISTRY[name].names) for name in channel_set.split("+")}
    return {name: slice(end - sizes[name], end) for name, end in zip(sizes, accumulate(sizes.values()), strict=True)}


def channel_names(channel_set: str) -> tuple[str, ...]:
    """Return the name of each row that `channel_values` gives for this `channel_set`."""
    return tuple(channel for name in sets_in(channel_set) for channel in REGISTRY[name].names)


def channel_families(channel_set: str) -> dict[str, range]:
    """Return each family of channels in `channel_set`, with the rows that it takes in the stacked array."""
    return {
        family: range(rows.start, rows.stop)[members]
        for name, rows in sets_in(channel_set).items()
        for family, members in REGISTRY[name].families.items()
    }


def sets_of(recording: Recording) -> tuple[str, ...]:
    """The sets of which the Recording has any channel."""

    def has(name: str) -> bool:
        return not {*missing_channels(recording, name), *REGISTRY[name].duplicates} >= set(REGISTRY[name].names)

    measured = HARDWARE_SETS if recording.metrics or recording.samples.metrics else ()
    return (*filter(has, measured), SHAPE_SET)


def preferred_sets(sets: Iterable[str]) -> str:
    """The hardware counters among those sets as one `channel_set`, or else the launch shapes."""
    return joined([name for name in sets if name in HARDWARE_SETS] or [SHAPE_SET])


def sampled_metrics(recording: Recording) -> dict[str, str]:
    """The name of each sampled metric in the Recording, by its name without the unit that newer versions append."""
    return {metric.removesuffix(_PERCENT): metric for metric in recording.samples.metrics}


def sampled_channels(recording: Recording, channel_set: str) -> dict[str, str]:
    """The channels that come from the Recording's samples, each with the name of its metric there."""
    present = sampled_metrics(recording)
    return {
        channel: present[spelling]
        for name in sets_in(channel_set)
        for channel, spellings in REGISTRY[name].sampled.items()
        for spelling in spellings
        if spelling in present
    }


def channel_values(recording: Recording, channel_set: str) -> Floats:
    """[channels, launches], NaN where a channel is missing. A sampled channel is its mean while the launch ran."""
    parts = [REGISTRY[name].compute(recording) for name in sets_in(channel_set)]
    values = np.vstack(parts) if len(parts) > 1 else parts[0]
    return _with_samples(values, recording, channel_set, recording.device, recording.start_ns, recording.end_ns)


def bin_values(recording: Recording, channel_set: str, bins: Bins) -> Floats:
    """[channels, bins]: the mean over each bin's launches, NaN if it has none.

    A sampled channel is its mean over the whole bin, busy or idle.
    """
    values = bins.mean(np.vstack([REGISTRY[name].compute(recording) for name in sets_in(channel_set)]))
    device = np.full(len(bins.busy), recording.device[0])
    return _with_samples(values, recording, channel_set, device, bins.edges[:-1], bins.edges[1:])


def _with_samples(
    values: Floats, recording: Recording, channel_set: str, device: Ints, start: Ints, end: Ints
) -> Floats:
    names = channel_names(channel_set)
    for channel, metric in sampled_channels(recording, channel_set).items():
        values[names.index(channel)] = np.clip(recording.samples.mean(metric, device, start, end) / 100, 0, 1)
    return values


def missing_channels(recording: Recording, channel_set: str) -> tuple[str, ...]:
    """The channels that no launch has."""
    # Launch shapes are missing where their columns are, so they need not be computed.
    is_shapes = channel_set == SHAPE_SET
    values = (recording.duration_ns, *recording.shape.T) if is_shapes else channel_values(recording, channel_set)
    rows = zip(channel_names(channel_set), values, strict=True)
    return tuple(name for name, row in rows if np.isnan(row).all())
