"""Estimating workloads into a corpus."""

from collections.abc import Sequence
from pathlib import Path

from tracegen.capture.estimate import estimate
from tracegen.corpus.layout import Location
from tracegen.corpus.store import require_source, store
from tracegen.progress import track
from tracegen.workloads.base import Workload


def sweep(workloads: Sequence[Workload], root: Path) -> int:
    """Add the workloads that the corpus lacks, and return how many those were."""
    require_source(root, "simulated")
    todo = [w for w in workloads if not Location(root, w.motif, w.variant).tensor.exists()]
    for workload in track(todo, "Estimating"):
        store(Location(root, workload.motif, workload.variant), estimate(workload))
    return len(todo)
