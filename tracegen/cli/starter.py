"""usage: tracegen starter [backend=nsight|launch|estimate] [budget_s=N] [out=DIR]

Captures the starter corpus within a time budget, one variant of every group first, and packs its Recordings into an
archive after each batch. With that archive unpacked in the current folder, it captures only what is still missing.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tracegen.api.capture import starter
from tracegen.api.settings import Invocation
from tracegen.cli.capture import report
from tracegen.cli.tables import print_table
from tracegen.corpus.starter import Archives
from tracegen.labels.taxonomy import L2
from tracegen.workloads.cuda.motifs import MOTIFS

if TYPE_CHECKING:
    from tracegen.capture.starter import Stage


def run(call: Invocation) -> int:
    """Capture and pack the starter, print how much of it is covered, and return the exit status."""
    statuses = []

    def print_stage(stage: "Stage", root: Path) -> None:
        from tracegen.capture.ncu import NoCounters

        print(f"\nWith backend={stage.backend.name}:")
        failed = report(replace(stage.tally, left=0) if stage.ended_by else stage.tally, stage.backend.source, root)
        if not isinstance(stage.ended_by, NoCounters):
            statuses.append(1 if stage.ended_by else failed)

    root, source, covered, refusal, status = starter(call, print_stage, _print_archives)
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
