"""The Recording: what a GPU ran, without loss. Everything downstream is a function of it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracegen.labels.call import Call
from tracegen.traces.arrays import NO_TIME, Floats, Ints, Samples, Spans, Thread, no_ints, overlapping, rows_by

SHAPE_COLUMNS = (
    "grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z", "registers", "shared_memory", "occupancy",
)  # fmt: skip
"""Columns of `Recording.shape`. Registers are per thread, shared memory is bytes per block, occupancy is %."""

OPTIONAL_COLUMNS = ("correlation", "thread_id", "call_ns", "pairing", "captured_ns")
"""The fields of a Recording that have an integer per launch, or are None."""

WINDOW = 512
"""The most launches in one trace of a profile."""
TIMELINE_ONLY = "launch"
"""The `Provenance.backend` of a captured workload that has no counters."""
ORIGIN = "path_sha256"
"""The key in `Provenance.details` for the digest of a problem file's path. It links the file's versions."""
RENUMBERED = "renumbered_devices"
"""The key in `Provenance.details` of the pairs of a timeline's number and the file's own number for its device."""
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
    """What is known of the GPU; `name` where anything is. Empty if there are several kinds; see `Recording.gpu`."""
    flags: tuple[str, ...] = ()
    """Caveats, such as `end_to_end` for launches that had no start times."""
    details: dict[str, Any] = {}
    """Such as the `file` that was read, and its `rank` and `world_size` in a distributed job."""
    identity: str = ""
    """A digest of the profile that it was read from; see `tracegen.readers.builder`."""
    credit: Credit | None = None
    gpus: dict[int, dict[str, Any]] = {}
    """In place of `device`, that of each timeline, if they are not all of one kind."""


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
    """Copies and memsets, or whole CUDA graphs, in start order."""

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

    def split(self, rows: Ints, times: Ints) -> Iterator["Transfers"]:
        """Those of `rows` that start before the first of the rising `times`, then before the second, then the rest."""
        return map(self.take, np.split(rows, np.searchsorted(self.start_ns[rows], times)))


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
    graphs: Transfers = field(default_factory=Transfers)
    """The CUDA graphs that were timed as a whole, of the kind `CUDA graph`. Their kernels are not listed."""
    pairing: Ints | None = None
    """For each launch of a graph's replay, how it was paired with a capture; see `tracegen.traces.replays`."""
    captured_ns: Ints | None = None
    """For each paired launch, its time among the spans of the thread `replays.CAPTURED`; else `NO_TIME`."""

    def __len__(self) -> int:
        return len(self.start_ns)

    def __repr__(self) -> str:
        made = self.provenance
        gpu = (self.gpu_names or "an unnamed GPU")[:60]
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

    @property
    def gpu_names(self) -> str | None:
        """The GPU's name, or those of all kinds, as in `Tesla T4 and NVIDIA A100`. None if no name is known."""
        devices = np.unique(self.device).tolist() if self.provenance.gpus else [0]
        names = dict.fromkeys(str(self.gpu(device).get("name") or "") for device in devices)
        return " and ".join(name or "an unnamed GPU" for name in names) if any(names) else None

    def gpu(self, device: int) -> dict[str, Any]:
        """What is known of the GPU of one timeline; `name` where anything is."""
        return self.provenance.gpus.get(int(device), self.provenance.device)

    def with_gpus(self, gpus: Mapping[int, dict[str, Any]]) -> "Recording":
        """Return a copy that knows the GPU of each timeline. `gpus` may lack some timelines, and have further ones."""
        used = {device: gpus.get(device, {}) for device in np.unique(self.device).tolist()}
        first = used[int(self.device[0])]
        if all(gpu.get(key) == first.get(key) for gpu in used.values() for key in ("name", "numSms")):
            return self.with_provenance(device=first, gpus={})
        return self.with_provenance(device={}, gpus=used)

    def with_provenance(self, **changes: Any) -> "Recording":
        """Return a copy in which these fields of `provenance` are replaced. The arrays are shared."""
        return replace(self, provenance=msgspec.structs.replace(self.provenance, **changes))

    def flagged(self, flag: str, **details: Any) -> "Recording":
        """Return a copy whose provenance also has this flag and these details."""
        return self.with_provenance(flags=(*self.provenance.flags, flag), details=self.provenance.details | details)

    def take(self, rows: NDArray[Any]) -> "Recording":
        """The launches at `rows`, with only the names and contexts that they use.

        Transfers, graphs, samples and spans are all kept.
        """
        names, name_id = np.unique(self.name_id[rows], return_inverse=True)
        contexts, context_id = np.unique(self.context_id[rows], return_inverse=True)
        columns = ("start_ns", "end_ns", "device", "stream", "shape", *OPTIONAL_COLUMNS)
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

        Every launch is in exactly one window, and so is every transfer and graph of a device that ran a kernel. A
        window also has the device's samples and the host's spans of its time, so a long span is in several windows.
        """
        called = (
            self.start_ns if self.call_ns is None else np.where(self.call_ns > NO_TIME, self.call_ns, self.start_ns)
        )
        launches = rows_by(self.device)
        moves, graphs, sampled = (rows_by(part.device) for part in (self.transfers, self.graphs, self.samples))
        for (device, rows), spans in zip(launches.items(), self._spans_of(launches.values()), strict=True):
            firsts, samples = np.arange(0, len(rows), WINDOW), self.samples.take(sampled.get(device, no_ints()))
            start, end = self.start_ns[rows[firsts]], np.maximum.reduceat(self.end_ns[rows], firsts)
            provenance = self._provenance_of(device)
            for first, moved, replayed, periods, spanned in zip(
                firsts,
                self.transfers.split(moves.get(device, no_ints()), start[1:]),
                self.graphs.split(graphs.get(device, no_ints()), start[1:]),
                overlapping(samples.start_ns, samples.end_ns, start, end),
                overlapping(spans.start_ns, spans.end_ns, np.minimum.reduceat(called[rows], firsts), end),
                strict=True,
            ):
                yield replace(
                    self.take(rows[first : first + WINDOW]),
                    transfers=moved,
                    graphs=replayed,
                    samples=samples.take(periods),
                    spans=spans.take(spanned),
                    provenance=provenance,
                )._without_unused_threads()

    def _spans_of(self, timelines: Iterable[Ints]) -> Iterator[Spans]:
        """For the launches of each timeline, the spans of their processes and of those that have no launches."""
        if self.thread_id is None:
            yield from (self.spans for _ in timelines)
            return
        process = np.unique([thread.process for thread in self.threads], return_inverse=True)[1]
        process[~np.isin(process, process[self.thread_id])] = -1
        spans = rows_by(process[self.spans.thread_id])
        for rows in timelines:
            parts = [spans.get(i, no_ints()) for i in (-1, *np.unique(process[self.thread_id[rows]]).tolist())]
            yield self.spans.take(np.sort(np.concatenate(parts)))

    def _provenance_of(self, device: int) -> Provenance:
        details = self.provenance.details
        if RENUMBERED in details:
            details = details | {RENUMBERED: [pair for pair in details[RENUMBERED] if pair[0] == device]}
        return msgspec.structs.replace(self.provenance, device=self.gpu(device), gpus={}, details=details)

    def _without_unused_threads(self) -> "Recording":
        if not self.threads:
            return self
        parts: dict[str, Any] = {"transfers": self.transfers, "graphs": self.graphs, "spans": self.spans}
        ids = (part.thread_id for part in (self, *parts.values()))
        used = np.unique(np.concatenate([column for column in ids if column is not None]))

        def renumbered(part: Any) -> Any:
            return part if part.thread_id is None else replace(part, thread_id=used.searchsorted(part.thread_id))

        threads = tuple(self.threads[i] for i in used.tolist())
        return replace(renumbered(self), threads=threads, **{name: renumbered(part) for name, part in parts.items()})


def vendor_of(device: str) -> str:
    """Return `NVIDIA`, `AMD` or `unknown` for a device's name."""
    return next((vendor for vendor, words in _VENDOR_WORDS.items() if re.search(words, device)), "unknown")
