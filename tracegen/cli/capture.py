"""usage: tracegen capture kernel=NAME [backend=nsight|launch|estimate] [source=PATH] [only=GLOB] [root=DIR]

Runs workloads into a corpus. Run again, it captures what is still missing or was edited.
kernel=kernelsight is the whole KernelSight corpus, with source= a KernelBench checkout.
"""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from tracegen.api.capture import capture
from tracegen.api.settings import Invocation
from tracegen.api.sources import SOURCE_ALIASES

if TYPE_CHECKING:
    from tracegen.capture.writer import Tally
    from tracegen.traces.recording import Recording
    from tracegen.workloads.base import Workload

SWEEPS = True
ALIASES = SOURCE_ALIASES
_FLAGS = {"throttled": "the GPU lowered its clocks", "shared_gpu": "another process used the GPU"}


def run(call: Invocation) -> int:
    """Capture the chosen workloads, print a summary, and return the exit status."""
    done = capture(call, print_bandwidth)
    return report(done.tally, done.source, done.root) or done.status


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
        print(f"{tally.outdated} edited workloads have no new trace, so the corpus keeps their old ones.")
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
