"""Chooses the Nsight Compute metrics for each GPU, builds ncu's command line, and reads its report and errors."""

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from tracegen.errors import InputError
from tracegen.readers.ncu import report
from tracegen.readers.ncu.blocks import drop_partial_block
from tracegen.readers.ncu.tool import diagnose, find_ncu
from tracegen.readers.profile import read_profile
from tracegen.readers.source import open_source
from tracegen.traces.metrics import DURATION, METRICS
from tracegen.traces.recording import Recording

__all__ = [
    "CHIPS", "CacheControl", "NoCounters", "explain", "find_ncu", "metrics_for", "profile_command", "read_report",
    "unexplained",
]  # fmt: skip

CacheControl = Literal["all", "none"]
"""`all` flushes the GPU's caches before each replay pass, so that the passes of one launch agree."""

_MAX_REPORT_BYTES = 8 << 30
_MOST_COMPLAINTS = 5
_NO_TMA = {"tma_pct": None, "tma_inst": None}
_NO_DRAM = {"dram_read_pct": None, "dram_write_pct": None}
_SUBPIPE = {"hmma_pct": METRICS["hmma_pct"].replace("_op_hmma", "_subpipe_hmma")}
_DRAM_OP = {short: METRICS[short].replace("bytes_", "bytes_op_") for short in _NO_DRAM}

CHIPS: dict[tuple[int, int], dict[str, str | None]] = {
    (7, 5): {**_NO_TMA},  # TU102
    (8, 0): {**_NO_TMA},  # GA100
    (8, 6): {**_NO_TMA},  # GA102
    (8, 7): {**_NO_TMA, **_NO_DRAM},  # GA10B
    (8, 9): {**_NO_TMA},  # AD102
    (9, 0): {},  # GH100
    (10, 0): {**_SUBPIPE},  # GB100
    (10, 1): {**_SUBPIPE, **_NO_DRAM},  # GB10B before CUDA 13
    (10, 3): {**_SUBPIPE},  # GB110
    (11, 0): {**_SUBPIPE, **_NO_DRAM},  # GB10B
    (12, 0): {**_SUBPIPE, **_DRAM_OP},  # GB202
    (12, 1): {**_SUBPIPE, **_NO_DRAM},  # GB20B
}
"""By compute capability, the metrics that a chip names differently from Hopper, or lacks (None)."""

_FLAGS = {
    "--clock-control": "none",  # The default locks the clocks, for everyone on the GPU.
    "--pipeline-boost-state": "dynamic",
    "--replay-mode": "kernel",
    "--nvtx-push-pop-scope": "process",
    "--apply-rules": "no",
    "--import-sass": "no",
}


class NoCounters(InputError):
    """Hardware counters cannot be collected on this machine. Timelines may still work."""


def metrics_for(capability: tuple[int, int]) -> list[str]:
    """Return the ncu metric names for a compute capability: the duration, and each of our metrics that the GPU has.

    An unlisted capability is treated as the nearest lower one. Raises `NoCounters` below 7.5.
    """
    known = [listed for listed in CHIPS if listed <= capability]
    if not known:
        raise NoCounters(
            f"counters need compute capability 7.5 or later, and this GPU has {capability[0]}.{capability[1]}; "
            "use backend=launch"
        )
    return [DURATION, *(name for name in {**METRICS, **CHIPS[max(known)]}.values() if name)]


def profile_command(
    ncu: str | Path,
    metrics: Iterable[str],
    out: str | Path,
    *,
    from_start: bool = False,
    launch_count: int | None = None,
    launch_skip: int = 0,
    children: bool = False,
    cache_control: CacheControl = "all",
) -> list[str]:
    """Return an ncu command line that writes `metrics` to the `.ncu-rep` file `out`. The caller appends the program.

    Profiling begins at `cudaProfilerStart`, or at once with `from_start`. It skips `launch_skip` launches and then
    takes at most `launch_count`. With `children`, the program's child processes are profiled too.
    """
    flags = {
        **_FLAGS,
        "--cache-control": cache_control,
        "--profile-from-start": "on" if from_start else "off",
        "--target-processes": "all" if children else "application-only",
        **({} if launch_count is None else {"--launch-count": str(launch_count)}),
        **({"--launch-skip": str(launch_skip)} if launch_skip else {}),
        "--metrics": ",".join(metrics),
        "--export": str(Path(out).absolute()).replace("%", "%%"),  # ncu expands macros such as %p.
    }
    return [str(ncu), *(word for flag in flags.items() for word in flag), "--nvtx", "--force-overwrite"]


def read_report(path: str | Path, timeout_s: float) -> Recording:
    """Read an ncu report into a Recording. A report that was cut short is first truncated to its last whole block.

    Raises `InputError` if it holds no kernel, or ncu needs more than `timeout_s` to export it.
    """
    path = Path(path)
    if path.exists():
        drop_partial_block(path)
    try:
        with open_source(path, _MAX_REPORT_BYTES) as source:
            return report.read(source, timeout_s) if report.recognises(source.head) else read_profile(path)
    except subprocess.TimeoutExpired:
        raise InputError(f"ncu did not export its report within {timeout_s:.0f} s") from None


def explain(output: str) -> str | None:
    """Return one line with the cause and the remedy if ncu's `output` shows a known failure, and otherwise None."""
    advice = diagnose(output)
    return f"{advice[0]}; {advice[1]}, or use backend=launch, which needs no counters" if advice else None


def unexplained(problem: str, output: str) -> str:
    """Return the message for a failure that `explain` does not know: `problem`, then ncu's errors or its last line."""
    complaints = re.findall(r"^==(?:ERROR|WARNING)==.*", output, re.MULTILINE) or output.strip().splitlines()[-1:]
    said = " ".join(list(dict.fromkeys(complaints))[:_MOST_COMPLAINTS]) or "nothing"
    return f"{problem}. It printed: {said.rstrip('.')}; run `tracegen doctor`, or use backend=launch"
