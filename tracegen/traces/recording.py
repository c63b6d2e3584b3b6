"""The Recording: what a GPU ran, without loss. Everything downstream is a function of it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracegen.labels.call import Call
from tracegen.traces.arrays import NO_TIME, Floats, Ints, Samples, Spans, Thread, no_ints, overlapping

SHAPE_COLUMNS = (
    "grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z", "registers", "shared_memory", "occupancy",
)  # fmt: skip
"""Columns of `Recording.shape`. Registers are per thread, shared memory is bytes per block, occupancy is %."""

WINDOW = 512
"""The most launches in one trace of a profile."""
TIMELINE_ONLY = "launch"
"""The `Provenance.backend` of a captured workload that has no counters."""
ORIGIN = "path_sha256"
"""The key in `Provenance.details` for the digest of a problem file's path. It links the file's versions."""
_VENDOR_WORDS = {"NVIDIA": "NVIDIA|Tesla|Quadro|GeForce|TITAN", "AMD": "AMD|Instinct|Radeon"}


class Context(msgspec.Struct, frozen=True, omit_defaults=True):
    """What enclosed a launch on the CPU, outermost first."""

    operators: tuple[Call, ...] = ()
    modules: tuple[str, ...] = ()
    """`nn.Module` instances as the profiler names them, such as `Qwen2RMSNorm_3`."""
    ranges: tuple[str, ...] = ()
    """NVTX ranges and `record_function` annotations."""


class Credit(msgspec.Struct, frozen=True):
    """Where a profile that someone else recorded is published."""

    address: str
    commit: str = ""
    licence: str = ""


class Provenance(msgspec.Struct, frozen=True):
    """Where a Recording came from."""

    source: Literal["measured", "simulated"]
    backend: str
    """A capture backend, or the reader of an imported file."""
    group: str = ""
    """Recordings of one group stay on one side of a split. A profile's default group is `profile:<identity>`."""
    device: dict[str, Any] = {}
    """What is known of the GPU; `name` where anything is."""
    flags: tuple[str, ...] = ()
    """Caveats, such as `end_to_end` for launches that had no start times."""
    details: dict[str, Any] = {}
    """Such as the `file` that was read, and its `rank` and `world_size` in a distributed job."""
    identity: str = ""
    """A digest of the profile that it was read from; see `tracegen.readers.builder`."""
    credit: Credit | None = None


class LabelPolicy(msgspec.Struct, frozen=True, omit_defaults=True):
    """What labels launches, besides their operators and the declared class; see `tracegen.traces.labelling`."""

    declared_everywhere: bool = False
    """The declared class also wins in launch steps, where an operator would come first."""
    fallback: str | None = None
    """The class of the launches that no operator labels, as judged from kernel or file names."""
    names: bool = False
    """The rules for kernel names label the launches that are left."""


@dataclass(frozen=True, eq=False)
class Transfers:
    """Copies and memsets, in start order."""

    start_ns: Ints = field(default_factory=no_ints)
    end_ns: Ints = field(default_factory=no_ints)
    device: Ints = field(default_factory=no_ints)
    stream: Ints = field(default_factory=no_ints)
    size: Ints = field(default_factory=no_ints)
    """Bytes, or -1 where unknown."""
    kind: NDArray[np.str_] = field(default_factory=lambda: np.zeros(0, np.str_))
    """Such as `Memcpy HtoD` or `Memset`."""
    thread_id: Ints | None = None
    """For each, the index in `Recording.threads` of the thread that called it."""
    call_ns: Ints | None = None
    """When each was called on the host; `NO_TIME` where the profile lacks that call."""

    def __len__(self) -> int:
        return len(self.start_ns)

    def take(self, rows: NDArray[Any]) -> "Transfers":
        """Return the transfers that `rows`, an array of indices or a mask, selects."""
        return Transfers(**{name: column[rows] for name, column in vars(self).items() if column is not None})


@dataclass(frozen=True, eq=False)
class Recording:
    """Kernel launches in start order, one row each. Names and contexts are stored once and indexed."""

    start_ns: Ints
    end_ns: Ints
    device: Ints
    """The launch's timeline: its GPU's number, or a new one where another process has that number too."""
    stream: Ints
    name_id: Ints
    names: tuple[str, ...]
    shape: Floats
    """[launches, SHAPE_COLUMNS], NaN where unknown."""
    context_id: Ints
    contexts: tuple[Context, ...]
    provenance: Provenance
    metrics: dict[str, Floats] = field(default_factory=dict)
    """Every numeric Nsight Compute metric by name, in base units, one value per launch; NaN where not collected."""
    transfers: Transfers = field(default_factory=Transfers)
    declared: str | None = None
    """The L1 or L2 class of a workload or a file that is one operation."""
    correlation: Ints | None = None
    """The profiler's id of each launch's call. Ids rise in the order of queueing, which streams may upset."""
    units: dict[str, str] = field(default_factory=dict)
    """The unit of each metric, where the file gives one."""
    samples: Samples = field(default_factory=Samples)
    threads: tuple[Thread, ...] = ()
    thread_id: Ints | None = None
    """For each launch, the index in `threads` of the thread that called it."""
    call_ns: Ints | None = None
    """When each launch was called on the host; `NO_TIME` where the profile lacks that call."""
    spans: Spans = field(default_factory=Spans)
    label_policy: LabelPolicy = field(default_factory=LabelPolicy)

    def __len__(self) -> int:
        return len(self.start_ns)

    def __repr__(self) -> str:
        made = self.provenance
        gpu = str(made.device.get("name", "an unnamed GPU"))[:60]
        return (
            f"<Recording: {len(self):,} launches of {len(self.names):,} kernels on {gpu}, "
            f"{len(self.metrics):,} metrics, {len(self.transfers):,} transfers, {made.source} ({made.backend})>"
        )

    @property
    def duration_ns(self) -> Ints:
        """How long each launch ran on the GPU."""
        return self.end_ns - self.start_ns

    @property
    def process(self) -> NDArray[np.str_]:
        """The id of each launch's process; empty where unknown."""
        if self.thread_id is None:
            return np.full(len(self), "")
        return np.array([thread.process for thread in self.threads], np.str_)[self.thread_id]

    def with_provenance(self, **changes: Any) -> "Recording":
        """Return a copy in which these fields of `provenance` are replaced. The arrays are shared."""
        return replace(self, provenance=msgspec.structs.replace(self.provenance, **changes))

    def flagged(self, flag: str, **details: Any) -> "Recording":
        """Return a copy whose provenance also has this flag and these details."""
        return self.with_provenance(flags=(*self.provenance.flags, flag), details=self.provenance.details | details)

    def take(self, rows: NDArray[Any]) -> "Recording":
        """The launches at `rows`, with only the names and contexts that they use.

        Transfers, samples and spans are all kept.
        """
        names, name_id = np.unique(self.name_id[rows], return_inverse=True)
        contexts, context_id = np.unique(self.context_id[rows], return_inverse=True)
        columns = ("start_ns", "end_ns", "device", "stream", "shape", "correlation", "thread_id", "call_ns")
        return replace(
            self,
            **{name: column[rows] for name in columns if (column := getattr(self, name)) is not None},
            name_id=name_id,
            names=tuple(self.names[i] for i in names),
            context_id=context_id,
            contexts=tuple(self.contexts[i] for i in contexts),
            metrics={name: values[rows] for name, values in self.metrics.items()},
        )

    def windows(self) -> Iterator["Recording"]:
        """Cut each device's timeline into runs of `WINDOW` launches.

        Every launch is in exactly one window, and so is every transfer of a device that ran a kernel. A window also
        has the device's samples and the host's spans of its time, so a long span is in several windows.
        """
        called = (
            self.start_ns if self.call_ns is None else np.where(self.call_ns > NO_TIME, self.call_ns, self.start_ns)
        )
        for device in np.unique(self.device):
            rows = np.flatnonzero(self.device == device)
            firsts = np.arange(0, len(rows), WINDOW)
            start, end = self.start_ns[rows[firsts]], np.maximum.reduceat(self.end_ns[rows], firsts)
            moves = np.flatnonzero(self.transfers.device == device)
            samples, spans = self.samples.take(self.samples.device == device), self._spans_of(rows)
            for first, moved, sampled, spanned in zip(
                firsts,
                np.split(moves, np.searchsorted(self.transfers.start_ns[moves], start[1:])),
                overlapping(samples.start_ns, samples.end_ns, start, end),
                overlapping(spans.start_ns, spans.end_ns, np.minimum.reduceat(called[rows], firsts), end),
                strict=True,
            ):
                yield replace(
                    self.take(rows[first : first + WINDOW]),
                    transfers=self.transfers.take(moved),
                    samples=samples.take(sampled),
                    spans=spans.take(spanned),
                )

    def _spans_of(self, rows: Ints) -> Spans:
        """Without those of the processes that have launches, but none at `rows`."""
        process = self.process
        others = set(process.tolist()) - set(process[rows].tolist())
        dropped = [i for i, thread in enumerate(self.threads) if thread.process in others]
        return self.spans.take(~np.isin(self.spans.thread_id, dropped)) if dropped else self.spans


def vendor_of(device: str) -> str:
    """Return `NVIDIA`, `AMD` or `unknown` for a device's name."""
    return next((vendor for vendor, words in _VENDOR_WORDS.items() if re.search(words, device)), "unknown")
