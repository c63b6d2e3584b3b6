"""The commands around workloads: `capture`, `starter`, `list`, `doctor` and `build`."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tracegen.api.capture import capture, starter
from tracegen.api.settings import Invocation
from tracegen.api.sources import chosen_workloads
from tracegen.capture.doctor import checks, motif_obstacles
from tracegen.corpus.starter import Archives
from tracegen.labels.taxonomy import L2
from tracegen.system.console import notice, print_table
from tracegen.system.errors import InputError
from tracegen.workloads.cuda.build import LIBRARIES, build_libraries, prebuilt_folder

if TYPE_CHECKING:
    from tracegen.capture.starter import Stage
    from tracegen.capture.writer import Tally
    from tracegen.traces.recording import Recording
    from tracegen.workloads.base import Workload

_FLAGS = {"throttled": "the GPU lowered its clocks", "shared_gpu": "another process used the GPU"}


def run_capture(call: Invocation) -> int:
    """usage: tracegen capture kernel=NAME [backend=nsight|launch|estimate] [source=PATH] [only=GLOB] [root=DIR]

    Runs workloads into a corpus. Run again, it captures what is still missing or was edited.
    kernel=kernelsight is the whole KernelSight corpus, with source= a KernelBench checkout.
    """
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


def run_starter(call: Invocation) -> int:
    """usage: tracegen starter [backend=nsight|launch|estimate] [budget_s=N] [out=DIR]

    Captures the starter corpus within a time budget, one variant of every group first, and packs its Recordings into an
    archive after each batch. With that archive unpacked in the current folder, it captures only what is still missing.
    """
    statuses = []

    def print_stage(stage: Stage, root: Path) -> None:
        from tracegen.capture.ncu import NoCounters

        print(f"\nWith backend={stage.backend.name}:")
        failed = report(replace(stage.tally, left=0) if stage.ended_by else stage.tally, stage.backend.source, root)
        if not isinstance(stage.ended_by, NoCounters):
            statuses.append(1 if stage.ended_by else failed)

    root, source, covered, refusal, status = starter(call, print_stage, _print_archives)
    from tracegen.workloads.cuda.motifs import MOTIFS  # only now, so that importing PyTorch counts within budget_s

    print(f"\n{root} now holds these {source} recordings:")
    print_table(["suite", "groups", "recordings", "with counters", "groups with counters"], covered.by_suite)
    print(
        f"Counters cover {covered.classes} of {len(L2)} L2 classes and {covered.motifs} of {len(MOTIFS)} CUDA motifs."
    )
    if refusal:
        print(f"This run went on with timelines alone, since {refusal}.")
    return max(statuses) or status


def _print_archives(archives: Archives, source: str) -> None:
    for archive, count in archives.counts.items():
        print(f"{archive}: {count} {source} recordings, {archive.stat().st_size} bytes.")
    if archives.left_out:
        print(
            f"{archives.left_out} files about failed workloads did not fit in max_archive_bytes, "
            f"and are only in {archives.root}."
        )


def run_list(call: Invocation) -> int:
    """usage: tracegen list [kernel=NAME] [source=PATH] [only=GLOB] [format=table|jsonl]

    Lists workloads. It needs no GPU.
    """
    from tracegen.simulation.describe import describe

    as_json: bool = call.get("format", Literal["table", "jsonl"]) == "jsonl"
    workloads, status = chosen_workloads(call)
    width = min(max(len(workload.name) for workload in workloads), 70)
    for workload in workloads:
        row = describe(workload)
        summary = f"skipped: {row['skip']}" if row["skip"] else row["dominant_l2"] or row["dominant_l1"] or ""
        print(json.dumps(row) if as_json else f"{workload.name:{width}}  {summary}")
    notice(f"{len(workloads)} workloads in {len({workload.group for workload in workloads})} groups.")
    return status


_GPU = ("NVIDIA driver", "CUDA build of PyTorch", "GPU")
_BACKENDS = {"backend=estimate": (), "backend=launch": _GPU, "backend=nsight": (*_GPU, "ncu", "counter permission")}
_MOTIFS = {"CUDA micro-kernels": (*_GPU, "nvcc"), "CUTLASS motifs": (*_GPU, "nvcc", "CUTLASS")}


def run_doctor(call: Invocation) -> None:
    """usage: tracegen doctor

    Checks the driver, the GPU, PyTorch, nvcc, CUTLASS, ncu and the permission to read counters. ncu is given the
    command line of a capture, which needs no GPU. With a GPU, it also says which CUDA motifs would be skipped, and why.
    """
    results = checks()
    for check in results:
        print(f"{'ok' if check.ok else 'MISSING':8} {check.name}: {check.text}")
    lacking = {check.name for check in results if not check.ok}
    if folder := prebuilt_folder():
        print(f"{'ok':8} CUDA libraries: {folder}; on the GPU that they were built for, they need no nvcc or CUTLASS")
    print()
    has_gpu = lacking.isdisjoint(_GPU)
    for use, needs in (_BACKENDS if has_gpu else _BACKENDS | _MOTIFS).items():
        missing = [name for name in needs if name in lacking]
        print(f"{use}: " + (f"needs {', '.join(missing)}" if missing else "ready"))
    for motif, reason in motif_obstacles().items() if has_gpu else ():
        print(f"kernel={motif}: " + (f"skipped; it{reason.removeprefix(motif)}" if reason else "ready"))


def run_build(call: Invocation) -> None:
    """usage: tracegen build [arch=sm_90a] [libraries=[NAME,...]]

    Compiles the CUDA libraries ahead of a capture. It needs nvcc, but no GPU.
    """
    arch: str = call.get("arch", str)
    chosen: list[str] | None = call.get("libraries", list[str] | None)
    built = build_libraries(chosen or LIBRARIES, arch)
    failures = []
    for name, result in built.items():
        if isinstance(result, Path):
            print(f"{name:22}{result}")
        elif not chosen and (reason := LIBRARIES[name].unsupported(arch)):
            print(f"{name:22}skipped: {reason}")
        else:
            print(f"{name:22}failed")
            failures.append(result)
    if failures:
        raise InputError(failures[0])
