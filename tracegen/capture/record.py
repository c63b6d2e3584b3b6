"""Runs any program under Nsight Compute, with our metrics."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tracegen.capture import device, ncu
from tracegen.readers.ncu.tool import diagnose
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.outputs import report_files, set_aside_result, sole_writer

_INSTEAD = "record a PyTorch profile for `tracegen predict`, which needs no counters"
_STDERR = 2


def record(
    command: Sequence[str], out: Path, launches: int, skip: int, stop: bool, cache_control: ncu.CacheControl
) -> tuple[Path, int]:
    """Run `command` under ncu. Returns the path of the report, in the folder `out`, and the program's exit status.

    ncu skips the first `skip` launches and profiles up to `launches`. With `stop` it then ends the program, and the
    status is 0. The program's output goes to standard error. Raises `InputError` if no kernel was profiled.

    An earlier recording moves to `out/earlier/`, together with its labels.
    """
    if not command:
        raise InputError("no program given; write it after --, as in `tracegen record -- python train.py`")
    if not (program := shutil.which(command[0])):
        raise InputError(f"{command[0]}: is not a program; check its path, and write `python FILE` for a script")
    report, log = out / "profile.ncu-rep", out / "ncu.log"
    try:
        profiler = ncu.require_ncu()
        words = profiler.command(
            _metrics(profiler),
            report,
            from_start=True,
            launch_count=launches,
            launch_skip=skip,
            children=True,
            cache_control=cache_control,
        )
    except ncu.NoCounters as error:
        raise InputError(f"{error.args[0]}, or {_INSTEAD}") from None
    words += ["--kill", "yes" if stop else "no", "--log-file", str(log.absolute())]
    with sole_writer(out, "record"):
        set_aside_result(out, "recording", lambda out: [report, log, *report_files(out)])
        notice(f"Profiling up to {launches} launches; ncu's progress is in {log}.")
        status = subprocess.call([*words, os.path.abspath(program), *command[1:]], stdout=_STDERR)  # noqa: PTH100
    if not report.exists():
        advice = diagnose(log.read_text(errors="replace")) if log.exists() else None
        cause, remedy = advice or (
            f"no kernel was profiled, and ncu ended with status {status}",
            f"read {log}, check that the program launches more than skip={skip} kernels",
        )
        raise InputError(f"{cause}; {remedy}, or {_INSTEAD}")
    return report, 0 if stop else status  # a program that ncu ends has no status of its own


def _metrics(profiler: ncu.Ncu) -> list[str]:
    """Return the metrics that all GPUs of this machine have, since the program may use any that ncu knows."""
    gpus = device.capabilities()
    if not gpus:
        raise InputError("no NVIDIA GPU was found; run this where there is one, and see `tracegen doctor`")
    usable, refusals = [], []
    for gpu in gpus:
        try:
            usable.append(profiler.metrics(gpu))
        except ncu.NoCounters as refusal:
            refusals.append(refusal)
    if not usable:
        raise refusals[0]
    return [name for name in usable[0] if all(name in metrics for metrics in usable)]
