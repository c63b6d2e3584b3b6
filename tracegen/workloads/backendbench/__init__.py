"""Replays recorded ATen calls, with their shapes, dtypes and strides. See docs/backendbench.md."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tracegen.errors import InputError
from tracegen.files import user_path
from tracegen.labels.taxonomy import Label
from tracegen.workloads.backendbench.catalogue import Entry, read_catalogue
from tracegen.workloads.backendbench.download import download
from tracegen.workloads.backendbench.replay import build
from tracegen.workloads.backendbench.selection import capped, digest, matching
from tracegen.workloads.backendbench.syntax import Case, Limits
from tracegen.workloads.backendbench.triage import triage
from tracegen.workloads.base import Workload

MOTIF = "backendbench"
_LONGEST_SHAPES = 100


def workloads(
    source: str | Path | None = None,
    op: str | None = None,
    model: str | None = None,
    max_per_class: int | None = None,
    max_argument_bytes: int = Limits.max_bytes,
    max_argument_depth: int = Limits.max_depth,
) -> Iterator[Workload | InputError]:
    """Yield one workload per distinct recorded call, and an `InputError` for each file that cannot be read.

    `source` is a file or folder; without it, BackendBench's data set is downloaded. `op` and `model` are
    comma-separated globs that select calls, and `max_per_class` limits how many each class keeps.
    """
    _require_count("kernel.max_argument_bytes", max_argument_bytes)
    _require_count("kernel.max_argument_depth", max_argument_depth)
    if max_per_class is not None:
        _require_count("max_per_class", max_per_class)
    path = download() if source is None else user_path(source)
    entries, refusals = read_catalogue(path, Limits(max_argument_bytes, max_argument_depth))
    yield from refusals
    if not entries:
        return
    labelled = [_workload(entry) for entry in matching(entries, op, model)]
    chosen = [workload for _, workload in labelled] if max_per_class is None else capped(labelled, max_per_class)
    if not chosen:
        raise InputError(f"{path}: every chosen case is skipped; list without max_per_class= to see why")
    yield from sorted(chosen, key=lambda workload: workload.variant)


def _require_count(setting: str, value: object) -> None:
    if type(value) is not int or not 1 <= value < 2**30:
        raise InputError(f"{setting}={value} is not a valid number; give a whole number from 1 to a billion")


def _workload(entry: Entry) -> tuple[Label, Workload]:
    case = entry.case
    label, skip = triage(case)
    return label, Workload(
        MOTIF,
        f"{case.operator}/{digest(case.text)}",
        _group(case),
        partial(build, case),
        declared=label.name if label.l2 >= 0 else None,
        skip=skip,
        details={
            "operator": f"aten.{case.operator}",
            "args": entry.arguments,
            "models": sorted(entry.models),
            "count": entry.count,
        },
    )


def _group(case: Case) -> str:
    """Overloads and in-place forms run the same kernels, so they share a group."""
    shapes = ",".join("x".join(map(str, spec.shape)) or "scalar" for spec in case.tensors)
    return f"{MOTIF}:{case.name.strip('_')}:{shapes if len(shapes) <= _LONGEST_SHAPES else digest(shapes)}"
