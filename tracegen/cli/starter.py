"""usage: tracegen starter [backend=nsight|launch|estimate] [budget_s=N] [out=DIR]

Captures the starter corpus within a time budget, one variant of every group first, and packs its Recordings into an
archive after each batch. With that archive unpacked in the current folder, it captures only what is still missing.
"""

import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from tracegen.api.settings import Invocation
from tracegen.api.sources import built_in_sources, gather, read_source
from tracegen.cli.capture import Seconds, chosen_backend, report
from tracegen.cli.tables import print_table
from tracegen.corpus.layout import Location
from tracegen.corpus.starter import pack_all, unpacked
from tracegen.labels.taxonomy import L2
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.workloads.base import Workload

_PACKING_S = 10
_LEAST_ARCHIVE_BYTES = 1024
_FROM_PATHS: dict[str, dict[str, Any]] = {
    "kernelbench": {},
    "backendbench": {"max_per_class": 10},
    "bench_cases": {},
}


def run(call: Invocation) -> int:
    """Capture and pack the starter, print how much of it is covered, and return the exit status."""
    budget_s: float = call.get("budget_s", Seconds)
    deadline = time.monotonic() + budget_s - min(_PACKING_S, budget_s / 5)
    from tracegen.capture.backends import Launch
    from tracegen.capture.ncu import CacheControl, NoCounters
    from tracegen.capture.order import starter_order
    from tracegen.capture.starter import StarterSettings, capture_starter

    timeout_s: float = call.get("timeout_s", Seconds)
    share: float = call.get("timeline_share", Annotated[float, Meta(ge=0, le=1)])
    cache_control: CacheControl = call.get("cache_control", CacheControl)
    max_bytes: int = call.get("max_archive_bytes", int)
    if max_bytes < _LEAST_ARCHIVE_BYTES:
        raise InputError(f"max_archive_bytes={max_bytes} is too small for any Recording; give the size in bytes")
    refusal = None
    try:
        backend = chosen_backend(call)
    except NoCounters as error:
        backend, refusal = Launch, error
        _tell_of(refusal)
    root = Path("data/starter" if backend.source == "measured" else "data/starter-simulated")
    workloads, status = _workloads(call)
    workloads = starter_order(workloads)
    places = [Location(root, workload.motif, workload.variant) for workload in workloads]
    first = (call.path("out") or Path()) / f"{root.name}.tar.gz"
    replaceable = unpacked(root, first, root.as_posix())  # now, before any timeline gains its counters

    def pack() -> tuple[dict[Path, int], int]:
        packed = pack_all(root, places, first, root.as_posix(), max_bytes, replaceable)
        replaceable[:] = packed[0]
        return packed

    settings = StarterSettings(deadline - time.monotonic(), timeout_s, share, cache_control)
    statuses = []
    try:
        for using, tally, ended_by in capture_starter(workloads, root, backend, settings, pack):
            print(f"\nWith backend={using.name}:")
            failed = report(replace(tally, left=0) if ended_by else tally, using.source, root)
            if isinstance(ended_by, NoCounters):
                _tell_of(refusal := ended_by)
            elif ended_by:
                notice(f"No further timelines are taken, since {ended_by}.")
                statuses.append(1)
            else:
                statuses.append(failed)
    finally:
        archives, left_out = pack()
        for archive, count in archives.items():
            print(f"{archive}: {count} {backend.source} recordings, {archive.stat().st_size} bytes.")
        if left_out:
            print(f"{left_out} files about failed workloads did not fit in max_archive_bytes, and are only in {root}.")
    _print_coverage(workloads, root, backend.source)
    if refusal:
        print(f"This run went on with timelines alone, since {refusal}.")
    return max(statuses) or status


def _tell_of(refusal: Exception) -> None:
    notice(f"Going on with timelines alone, since {refusal}.")


def _workloads(call: Invocation) -> tuple[list[Workload], int]:
    sources = built_in_sources()
    for name, options in _FROM_PATHS.items():
        if path := call.path(name):
            sources.append(read_source(name, source=str(path), **options))
        else:
            notice(f"Leaving out {name}; give {name}=PATH to include it.")
    return gather(sources)


def _print_coverage(workloads: list[Workload], root: Path, source: str) -> None:
    from tracegen.capture.starter import coverage
    from tracegen.workloads.cuda.motifs import MOTIFS

    covered = coverage(workloads, root)
    print(f"\n{root} now holds these {source} recordings:")
    print_table(["suite", "groups", "recordings", "with counters", "groups with counters"], covered.by_suite)
    print(
        f"Counters cover {covered.classes} of {len(L2)} L2 classes and {covered.motifs} of {len(MOTIFS)} CUDA motifs."
    )
