"""usage: tracegen capture kernel=NAME [backend=nsight|launch|estimate] [source=PATH] [only=GLOB] [root=DIR]

Runs workloads into a corpus. Run again, it captures what is still missing or was edited.
kernel=kernelsight is the whole KernelSight corpus, with source= a KernelBench checkout.
"""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec

from tracegen.api.places import CAPTURED, ESTIMATED
from tracegen.api.settings import Invocation
from tracegen.api.sources import SOURCE_ALIASES, chosen_workloads

if TYPE_CHECKING:
    from tracegen.capture.backends import Backend
    from tracegen.capture.sweep import Tally
    from tracegen.traces.recording import Recording
    from tracegen.workloads.base import Workload

SWEEPS = True
ALIASES = SOURCE_ALIASES
Seconds = Annotated[float, msgspec.Meta(gt=0)]
_FLAGS = {"throttled": "the GPU lowered its clocks", "shared_gpu": "another process used the GPU"}


def chosen_backend(call: Invocation) -> type[Backend]:
    """Return the backend class that `backend=` names. Raises `InputError` if it cannot run on this machine."""
    from tracegen.capture.sweep import BACKENDS

    backend = BACKENDS[call.get("backend", dict)["name"]]
    backend.devices()
    return backend


def run(call: Invocation) -> int:
    """Capture the chosen workloads, print a summary, and return the exit status."""
    from tracegen.capture.ncu import CacheControl
    from tracegen.capture.order import balanced
    from tracegen.capture.sweep import sweep

    backend = chosen_backend(call)
    root = call.path("root") or (ESTIMATED if backend.source == "simulated" else CAPTURED)
    workloads, status = chosen_workloads(call)
    workloads = balanced(workloads, call.get("shard", int), call.get("shards", int))
    budget_s: float | None = call.get("budget_s", Seconds | None)
    timeout_s: float = call.get("timeout_s", Seconds)
    tally = sweep(
        workloads,
        root,
        backend,
        budget_s=budget_s,
        timeout_s=timeout_s,
        on_recording=print_bandwidth,
        cache_control=call.get("cache_control", CacheControl),
    )
    return report(tally, backend.source, root) or status


def print_bandwidth(workload: Workload, recording: Recording) -> None:
    """Print a measured workload's GB/s over its kernel time, if it states how many bytes an iteration moves."""
    details = recording.provenance.details
    if recording.provenance.source == "measured" and "bytes" in details:
        rate = details["bytes"] * details["iterations"] / max(recording.duration_ns.sum(), 1)
        print(f"{workload.name}: {rate:.1f} GB/s")


def report(tally: Tally, source: str, root: Path) -> int:
    """Print a sweep's counts and its commonest failures. `source` is `measured` or `simulated`.

    Returns the exit status: 1 if no workload has a trace and some failed or could not be compiled, and otherwise 0.
    """
    print(f"{tally.captured} new {source} traces in {root}; {tally.present} were there already.")
    if tally.replaced:
        print(f"{tally.replaced} traces from before an edit are kept in {tally.earlier}.")
    if tally.outdated:
        print(f"{len(tally.outdated)} edited workloads have no new trace, so the corpus keeps their old ones.")
    elif tally.present and not tally.captured:
        print(f"To capture a workload again anyway, remove its folder in {root / 'kernels'}.")
    for flag, meaning in _FLAGS.items():
        if tally.flags[flag]:
            print(f"{tally.flags[flag]} traces are flagged {flag}: {meaning} while they were timed.")
    reasons = Counter((problem.status, problem.reason) for problem in tally.problems)
    for (status, reason), count in reasons.most_common(8):
        print(f"{count} {status}: {reason}")
    if reasons:
        print(f"All {len(tally.problems)} are listed under {root / 'failures'}.")
    if tally.without_counters:
        print(
            f"{tally.without_counters} workloads have a timeline but no counters. "
            "The timelines are kept, and a later run adds the counters."
        )
    if tally.left:
        remedy = "run it again to go on" if tally.captured else "raise it, since it includes the time to start"
        print(f"{tally.left} workloads were not finished within budget_s; {remedy}.")
    has_faults = tally.not_compiled or any(problem.status == "failed" for problem in tally.problems)
    return int(has_faults and not tally.captured + tally.present)
