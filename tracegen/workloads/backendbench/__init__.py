"""Replays recorded ATen calls, such as BackendBench's, with their shapes, dtypes and strides."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tracegen.labels.taxonomy import UNLABELLED, Label
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.files import user_path
from tracegen.workloads.backendbench.catalogue import Entry, capped, digest, matching, read_catalogue
from tracegen.workloads.backendbench.replay import build
from tracegen.workloads.backendbench.syntax import Case, Limits
from tracegen.workloads.backendbench.triage import triage
from tracegen.workloads.base import Workload

MOTIF = "backendbench"
DATA_SET = "GPUMODE/backendbench_tests"
REVISION = "ca7b1361b162d1499cb22ea4ad589dae506ead5d"
FILE = "backend_bench_problems.parquet"
_LONGEST_SHAPES = 100
_SYNTHETIC = "synthetic, so no model makes this call; kernel.synthetic=true runs it"


def workloads(
    source: str | Path | None = None,
    op: str | None = None,
    model: str | None = None,
    max_per_class: int | None = None,
    max_argument_bytes: int = Limits.max_bytes,
    max_argument_depth: int = Limits.max_depth,
    synthetic: bool = False,
) -> Iterator[Workload | InputError]:
    """Yield one workload per distinct recorded call, and an `InputError` for each file that cannot be read.

    `source` is a file or folder; without it, BackendBench's data set is downloaded. `op` and `model` are
    comma-separated globs that select calls, and `max_per_class` limits how many each class keeps. Cases that no
    model makes are skipped, unless `synthetic` is true.
    """
    _require_count("kernel.max_argument_bytes", max_argument_bytes)
    _require_count("kernel.max_argument_depth", max_argument_depth)
    if max_per_class is not None:
        _require_count("max_per_class", max_per_class)
    if not isinstance(synthetic, bool):
        raise InputError(f"kernel.synthetic={synthetic} is not valid; give true or false")
    path = _download() if source is None else user_path(source)
    entries, refusals = read_catalogue(path, Limits(max_argument_bytes, max_argument_depth))
    yield from refusals
    if not entries:
        return
    if model is not None and not any(entry.models for entry in entries):
        raise InputError(
            f"{path} does not say which models make its calls, so model={model} cannot choose among them; "
            "leave model= out, or give source= operator logs or a CSV file with the column `used in model`"
        )
    labelled = [_workload(entry, synthetic) for entry in matching(entries, op, model)]
    if max_per_class is not None and (skipped := sum(workload.skip == _SYNTHETIC for _, workload in labelled)):
        notice(f"Synthetic cases left out: {skipped:,}. No model makes these calls; kernel.synthetic=true adds them.")
    chosen = [workload for _, workload in labelled] if max_per_class is None else capped(labelled, max_per_class)
    if not chosen:
        raise InputError(f"{path}: every chosen case is skipped; list without max_per_class= to see why")
    yield from sorted(chosen, key=lambda workload: workload.variant)


def _require_count(setting: str, value: object) -> None:
    if type(value) is not int or not 1 <= value < 2**30:
        raise InputError(f"{setting}={value} is not a valid number; give a whole number from 1 to a billion")


def _workload(entry: Entry, synthetic: bool) -> tuple[Label, Workload]:
    case = entry.case
    label, skip = (UNLABELLED, _SYNTHETIC) if entry.is_synthetic and not synthetic else triage(case)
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
            **({"synthetic": True} if entry.is_synthetic else {}),
        },
    )


def _group(case: Case) -> str:
    """Overloads and in-place forms run the same kernels, so they share a group."""
    shapes = ",".join("x".join(map(str, spec.shape)) or "scalar" for spec in case.tensors)
    return f"{MOTIF}:{case.name.strip('_')}:{shapes if len(shapes) <= _LONGEST_SHAPES else digest(shapes)}"


def _download() -> Path:
    """Return the path of the Parquet file at the pinned revision. Once it is cached, this needs no network."""
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(DATA_SET, FILE, repo_type="dataset", revision=REVISION))
    except Exception as error:  # which errors mean "offline" depends on the HTTP library of the hub's version
        raise InputError(
            f"{FILE} could not be downloaded ({type(error).__name__}); fetch "
            f"https://huggingface.co/datasets/{DATA_SET}/resolve/{REVISION}/{FILE} elsewhere and pass source=FILE"
        ) from None
