"""usage: tracegen starter [backend=nsight|launch|estimate] [budget_s=N] [out=DIR]

Captures the starter's Recordings, breadth first, and packs them into one archive. With that archive
unpacked where you stand, it captures what is still missing.
"""

import time
from pathlib import Path
from typing import Any

from tracegen.cli.arguments import Invocation
from tracegen.cli.capture import Seconds, chosen_backend, report
from tracegen.cli.sources import built_in_sources, gather, read_source
from tracegen.corpus.layout import Location
from tracegen.corpus.starter import pack
from tracegen.progress import notice

_PACKING_S = 10
_FROM_PATHS: dict[str, dict[str, Any]] = {
    "kernelbench": {},
    "backendbench": {"max_per_class": 10},
    "bench_cases": {},
}


def run(call: Invocation) -> int:
    deadline = time.monotonic() + call.get("budget_s", Seconds) - _PACKING_S
    from tracegen.capture.order import rounds
    from tracegen.capture.sweep import sweep

    backend = chosen_backend(call)
    root = Path("data/starter" if backend.source == "measured" else "data/starter-simulated")
    sources = built_in_sources()
    for name, options in _FROM_PATHS.items():
        if path := call.path(name):
            sources.append(read_source(name, source=str(path), **options))
        else:
            notice(f"Leaving out {name}; {name}=PATH takes it in.")
    workloads, status = gather(sources)
    ops, others = (rounds(w for w in workloads if (w.motif == "ops") == is_ops) for is_ops in (True, False))
    order = [workload for round_ in (*ops[:1], *others[:1], *ops[1:], *others[1:]) for workload in round_]
    try:
        timeout_s: float = call.get("timeout_s", Seconds)
        left = deadline - time.monotonic()
        tally = sweep(order, root, backend, budget_s=left, timeout_s=timeout_s, recordings_only=True)
    finally:
        archive = (call.path("out") or Path()) / f"{root.name}.tar.gz"
        places = [Location(root, workload.motif, workload.variant) for workload in order]
        packed, left_out = pack(root, places, archive, root.as_posix(), call.get("max_archive_bytes", int))
        print(f"{archive}: {packed} {backend.source} recordings, {archive.stat().st_size} bytes.")
        if left_out:
            print(f"{left_out} files did not fit in max_archive_bytes, and are only in {root}.")
    return report(tally, backend.source, root) or status
