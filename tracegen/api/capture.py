"""The commands that run workloads: `capture` and `starter`. Each loads PyTorch only once it is called."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from msgspec import Meta

from tracegen.api.places import CAPTURED, ESTIMATED
from tracegen.api.settings import Invocation
from tracegen.api.sources import built_in_sources, chosen_workloads, gather, read_source
from tracegen.corpus.layout import Location
from tracegen.corpus.starter import Archives
from tracegen.system.console import notice
from tracegen.system.errors import InputError

if TYPE_CHECKING:
    from tracegen.capture.backends import Backend
    from tracegen.capture.starter import Coverage, Stage
    from tracegen.capture.writer import Tally
    from tracegen.traces.recording import Recording
    from tracegen.workloads.base import Workload

_Seconds = Annotated[float, Meta(gt=0)]
_PACKING_S = 10
_LEAST_ARCHIVE_BYTES = 1024
_FROM_PATHS: dict[str, dict[str, Any]] = {"kernelbench": {}, "backendbench": {"max_per_class": 10}, "bench_cases": {}}


class Captured(NamedTuple):
    """What `capture` did. `status` is 2 if a file of workloads was refused, and otherwise 0."""

    root: Path
    source: str
    tally: Tally
    status: int


def capture(call: Invocation, on_recording: Callable[[Workload, Recording], None]) -> Captured:
    """Run the chosen workloads that the corpus still lacks, and store their traces."""
    from tracegen.capture.ncu import CacheControl
    from tracegen.capture.order import balanced
    from tracegen.capture.sweep import sweep

    backend = _backend(call)
    root = call.path("root") or (ESTIMATED if backend.source == "simulated" else CAPTURED)
    workloads, status = chosen_workloads(call)
    tally = sweep(
        balanced(workloads, call.get("shard", int), call.get("shards", int)),
        root,
        backend,
        budget_s=call.get("budget_s", _Seconds | None),
        timeout_s=call.get("timeout_s", _Seconds),
        on_recording=on_recording,
        cache_control=call.get("cache_control", CacheControl),
    )
    return Captured(root, backend.source, tally, status)


class Starter(NamedTuple):
    """What `starter` did. `refusal` says why counters could not be read, and `status` is as in `Captured`."""

    root: Path
    source: str
    coverage: Coverage
    refusal: Exception | None
    status: int


def starter(
    call: Invocation, on_stage: Callable[[Stage, Path], None], on_packed: Callable[[Archives, str], None]
) -> Starter:
    """Capture the starter within its time budget, and pack it after each batch.

    `on_stage` gets each sweep and the root. `on_packed` gets the archives and their source last, even after an error.
    """
    budget_s: float = call.get("budget_s", _Seconds)
    deadline = time.monotonic() + budget_s - min(_PACKING_S, budget_s / 5)
    from tracegen.capture.backends import Launch
    from tracegen.capture.ncu import CacheControl, NoCounters
    from tracegen.capture.order import starter_order
    from tracegen.capture.starter import capture_starter, coverage

    timeout_s: float = call.get("timeout_s", _Seconds)
    share: float = call.get("timeline_share", Annotated[float, Meta(ge=0, le=1)])
    cache_control: CacheControl = call.get("cache_control", CacheControl)
    max_bytes: int = call.get("max_archive_bytes", int)
    if max_bytes < _LEAST_ARCHIVE_BYTES:
        raise InputError(f"max_archive_bytes={max_bytes} is too small for any Recording; give the size in bytes")
    refusal = None
    try:
        backend = _backend(call)
    except NoCounters as error:
        backend, refusal = Launch, error
        notice(f"Going on with timelines alone, since {refusal}.")

    sources = built_in_sources()
    for name, options in _FROM_PATHS.items():
        if path := call.path(name):
            sources.append(read_source(name, source=str(path), **options))
        else:
            notice(f"Leaving out {name}; give {name}=PATH to include it.")
    workloads, status = gather(sources)
    workloads = starter_order(workloads)

    root = Path("data/starter" if backend.source == "measured" else "data/starter-simulated")
    places = [Location(root, workload.motif, workload.variant) for workload in workloads]
    archives = Archives(root, places, (call.path("out") or Path()) / f"{root.name}.tar.gz", root.as_posix(), max_bytes)
    left_s = deadline - time.monotonic()
    try:
        for stage in capture_starter(workloads, root, backend, left_s, timeout_s, share, cache_control, archives.pack):
            on_stage(stage, root)
            if isinstance(stage.ended_by, NoCounters):
                notice(f"Going on with timelines alone, since {(refusal := stage.ended_by)}.")
            elif stage.ended_by:
                notice(f"No further timelines are taken, since {stage.ended_by}.")
    finally:
        archives.pack()
        on_packed(archives, backend.source)
    return Starter(root, backend.source, coverage(workloads, root), refusal, status)


def _backend(call: Invocation) -> type[Backend]:
    """The backend that `backend=` names. Raises `InputError` if it cannot run on this machine."""
    from tracegen.capture.sweep import BACKENDS

    backend = BACKENDS[call.get("backend", dict)["name"]]
    backend.devices()
    return backend
