"""The Recording: what a GPU ran, without loss. Everything downstream is a function of it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracegen.labels.call import Call

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

SHAPE_COLUMNS = (
    "grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z", "registers", "shared_memory", "occupancy",
)  # fmt: skip
"""Columns of `Recording.shape`. Registers are per thread, shared memory is bytes per block, occupancy is %."""

WINDOW = 512


class Context(msgspec.Struct, frozen=True, omit_defaults=True):
    """What enclosed a launch on the CPU, outermost first."""

    operators: tuple[Call, ...] = ()
    modules: tuple[str, ...] = ()
    """`nn.Module` instances as the profiler names them, such as `Qwen2RMSNorm_3`."""
    ranges: tuple[str, ...] = ()
    """NVTX ranges and `record_function` annotations."""


class Provenance(msgspec.Struct, frozen=True):
    """Where a Recording came from."""

    source: Literal["measured", "simulated"]
    backend: str
    """A capture backend, or the reader of an imported file."""
    group: str = ""
    device: dict[str, Any] = {}
    """What is known of the GPU; `name` where anything is."""
    flags: tuple[str, ...] = ()
    """Caveats, such as `end_to_end` for launches that had no start times."""
    details: dict[str, Any] = {}


def _no_ints() -> Ints:
    return np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class Transfers:
    """Copies and memsets, in start order."""

    start_ns: Ints = field(default_factory=_no_ints)
    end_ns: Ints = field(default_factory=_no_ints)
    device: Ints = field(default_factory=_no_ints)
    stream: Ints = field(default_factory=_no_ints)
    size: Ints = field(default_factory=_no_ints)
    """Bytes, or -1 where unknown."""
    kind: NDArray[np.str_] = field(default_factory=lambda: np.zeros(0, np.str_))
    """Such as `Memcpy HtoD` or `Memset`."""

    def __len__(self) -> int:
        return len(self.start_ns)

    def take(self, rows: NDArray[Any]) -> "Transfers":
        return Transfers(**{f.name: getattr(self, f.name)[rows] for f in fields(self)})


@dataclass(frozen=True, eq=False)
class Recording:
    """Kernel launches in start order, one row each. Names and contexts are stored once and indexed."""

    start_ns: Ints
    end_ns: Ints
    device: Ints
    stream: Ints
    name_id: Ints
    names: tuple[str, ...]
    shape: Floats
    """[launches, SHAPE_COLUMNS], NaN where unknown."""
    context_id: Ints
    contexts: tuple[Context, ...]
    provenance: Provenance
    metrics: dict[str, Floats] = field(default_factory=dict)
    """Nsight Compute metrics by name, in base units, one value per launch; NaN where not collected."""
    transfers: Transfers = field(default_factory=Transfers)
    declared: str | None = None
    """The L2 class of a workload that is one operation."""
    correlation: Ints | None = None
    """The profiler's id of each launch's call. Ids rise in the order of queueing, which streams may upset."""

    def __len__(self) -> int:
        return len(self.start_ns)

    @property
    def duration_ns(self) -> Ints:
        return self.end_ns - self.start_ns

    def with_provenance(self, **changes: Any) -> "Recording":
        return replace(self, provenance=msgspec.structs.replace(self.provenance, **changes))

    def take(self, rows: NDArray[Any]) -> "Recording":
        """The launches at `rows`, with only the names and contexts that they use, and every transfer."""
        names, name_id = np.unique(self.name_id[rows], return_inverse=True)
        contexts, context_id = np.unique(self.context_id[rows], return_inverse=True)
        return replace(
            self,
            start_ns=self.start_ns[rows],
            end_ns=self.end_ns[rows],
            device=self.device[rows],
            stream=self.stream[rows],
            shape=self.shape[rows],
            correlation=None if self.correlation is None else self.correlation[rows],
            name_id=name_id,
            names=tuple(self.names[i] for i in names),
            context_id=context_id,
            contexts=tuple(self.contexts[i] for i in contexts),
            metrics={name: values[rows] for name, values in self.metrics.items()},
        )

    def windows(self, size: int = WINDOW) -> Iterator["Recording"]:
        """Cut each device's timeline into runs of `size` launches.

        Every launch is in exactly one window, and so is every transfer of a device that ran a kernel.
        """
        for device in np.unique(self.device):
            rows = np.flatnonzero(self.device == device)
            moves = np.flatnonzero(self.transfers.device == device)
            cuts = np.searchsorted(self.transfers.start_ns[moves], self.start_ns[rows[size::size]])
            for first, part in zip(range(0, len(rows), size), np.split(moves, cuts), strict=True):
                yield replace(self.take(rows[first : first + size]), transfers=self.transfers.take(part))
