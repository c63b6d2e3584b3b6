"""Describes a workload for `tracegen list`, without a GPU."""

from pathlib import Path
from typing import Any

import numpy as np

from tracegen.corpus.layout import Location
from tracegen.labels.taxonomy import L1, L2, UNLABELLED, label_named
from tracegen.simulation.estimate import estimate
from tracegen.traces.labelling import CODE_L2, dominant, launch_labels
from tracegen.workloads.base import Skip, Workload


def describe(workload: Workload) -> dict[str, Any]:
    """Return a row of `tracegen list`: the workload's path in a corpus, its group, its classes and any skip reason.

    A workload that declares no class is simulated to find its classes.
    """
    skip = workload.skip
    label = label_named(workload.declared) if workload.declared else UNLABELLED
    present = [label.l2]
    if not workload.declared and not skip:
        try:
            recording = estimate(workload)
        except Skip as reason:
            skip = str(reason)
        else:
            codes = launch_labels(recording, declared_wins=True)[0]
            label, present = dominant(codes, recording.duration_ns), np.unique(CODE_L2[codes]).tolist()
    return {
        "path": Location(Path(), workload.motif, workload.variant).path,
        "motif": workload.motif,
        "variant": workload.variant,
        "group": workload.group,
        "l2_labels": sorted(L2[i] for i in present if i >= 0),
        "dominant_l1": L1[label.l1] if label.l1 >= 0 else None,
        "dominant_l2": L2[label.l2] if label.l2 >= 0 else None,
        "skip": skip,
        "details": dict(workload.details),
    }
