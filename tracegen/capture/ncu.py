"""Asks the installed Nsight Compute for its flags and metrics, builds its command line, and reads its report."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from tracegen.capture import device
from tracegen.readers.ncu import report
from tracegen.readers.ncu.names import SPELLINGS
from tracegen.readers.ncu.tool import diagnose, find_ncu
from tracegen.readers.profile import read_profile
from tracegen.readers.source import open_source
from tracegen.system.errors import InputError
from tracegen.traces.formulas import DURATION, METRICS
from tracegen.traces.recording import Recording

CacheControl = Literal["all", "none"]
"""`all` flushes the GPU's caches before each replay pass, so that the passes of one launch agree."""

CHIPS = {
    (7, 0): "gv100", (7, 2): "gv11b", (7, 5): "tu102", (8, 0): "ga100", (8, 6): "ga102", (8, 7): "ga10b",
    (8, 9): "ad102", (9, 0): "gh100", (10, 0): "gb100", (10, 1): "gb10b", (10, 3): "gb110", (11, 0): "gb10b",
    (12, 0): "gb202", (12, 1): "gb20b",
}  # fmt: skip
"""ncu's name for a chip of each compute capability."""

_FLAGS = {
    "--clock-control": "none",  # The default locks the clocks, for everyone on the GPU.
    "--replay-mode": "kernel",
    "--apply-rules": "no",
}
_NEWER_FLAGS = {"--pipeline-boost-state": "dynamic", "--nvtx-push-pop-scope": "process", "--import-sass": "no"}
"""Passed only to an ncu that has them, since any other ends with an error."""
_FIRST_FOR_CUDA_13 = "2025.3"
_ANSWER_S = 180
_MAX_REPORT_BYTES = 8 << 30
_MOST_COMPLAINTS = 5


class NoCounters(InputError):
    """Hardware counters cannot be collected on this machine. Timelines may still work."""

    def __str__(self) -> str:
        return f"{self.args[0]}, or use backend=launch, which needs no counters"


@dataclass(frozen=True)
class Ncu:
    """An installed Nsight Compute. Its versions differ in their flags, their chips and the names of their metrics."""

    path: Path

    @property
    def version(self) -> str:
        """Such as `2025.1.1`."""
        found = re.search(r"Version (\d+\.\d+\.\d+)", _ask(self.path, "--version"))
        return found[1] if found else "of an unknown version"

    def metrics(self, capability: tuple[int, int]) -> list[str]:
        """Return this ncu's names for the duration and for those of our metrics that such a GPU has.

        An unlisted capability is treated as the nearest lower one. Raises `NoCounters` if this ncu lacks the chip.
        """
        gpu = "compute capability {}.{}".format(*capability)
        if capability < min(CHIPS):
            raise NoCounters(f"ncu reads no counters on a GPU of {gpu}; choose one of 7.0 or later")
        chip = CHIPS[max(listed for listed in CHIPS if listed <= capability)]
        if chip not in re.findall(r"\w+", _ask(self.path, "--list-chips")):
            suitable = "Nsight Compute 2025.2 or earlier" if chip.startswith("gv") else "a newer Nsight Compute"
            raise NoCounters(
                f"ncu {self.version} does not know this GPU ({chip}, {gpu}); install {suitable} and set "
                "TRACEGEN_NCU to its ncu"
            )
        wanted = [[name for name in SPELLINGS[metric] if "__" in name] for metric in (DURATION, *METRICS.values())]
        bases = ",".join(sorted({name.partition(".")[0] for names in wanted for name in names}))
        offered = set(_ask(self.path, "--query-metrics-mode", "suffix", "--chips", chip, "--metrics", bases).split())
        return [known[0] for names in wanted if (known := [name for name in names if name in offered])]

    def command(
        self,
        metrics: Iterable[str],
        out: Path,
        *,
        from_start: bool = False,
        launch_count: int | None = None,
        launch_skip: int = 0,
        children: bool = False,
        cache_control: CacheControl = "all",
    ) -> list[str]:
        """Return a command line that writes `metrics` to the `.ncu-rep` file `out`. The caller appends the program.

        Profiling begins at `cudaProfilerStart`, or at once with `from_start`. It skips `launch_skip` launches and then
        takes at most `launch_count`. With `children`, the program's child processes are profiled too.
        """
        offered = re.findall(r"--[\w-]+", _ask(self.path, "--help"))
        flags = {
            **_FLAGS,
            **{flag: value for flag, value in _NEWER_FLAGS.items() if flag in offered},
            "--cache-control": cache_control,
            "--profile-from-start": "on" if from_start else "off",
            "--target-processes": "all" if children else "application-only",
            **({} if launch_count is None else {"--launch-count": str(launch_count)}),
            **({"--launch-skip": str(launch_skip)} if launch_skip else {}),
            "--metrics": ",".join(metrics),
            "--export": str(out.absolute()).replace("%", "%%"),  # ncu expands macros such as %p.
        }
        return [str(self.path), *(word for flag in flags.items() for word in flag), "--nvtx", "--force-overwrite"]

    def try_command(self, capability: tuple[int, int]) -> None:
        """Run the command line of a capture on an empty program. Raises `NoCounters` unless ncu accepts it.

        It needs no GPU, since ncu checks its flags before it looks for a driver.
        """
        with tempfile.TemporaryDirectory(prefix="tracegen-") as folder:
            command = self.command(self.metrics(capability), Path(folder, "empty.ncu-rep"))
            status, output = run([*command, sys.executable, "-c", ""])
        lacks_driver = "failed to connect to the CUDA driver" in output and not device.driver_version()
        if status and not lacks_driver and "No kernels were profiled" not in output:
            raise explain(output) or unexplained(f"ncu {self.version} refuses the command line of a capture", output)


def require_ncu() -> Ncu:
    """Return the installed Nsight Compute. Raises `NoCounters` if there is none that suits the driver."""
    if not (path := find_ncu()):
        raise NoCounters(f"ncu is not installed; {_how_to_install()}")
    profiler = Ncu(path)
    if _driver_is_before_cuda_13() and profiler.version[0].isdigit() and profiler.version >= _FIRST_FOR_CUDA_13:
        raise NoCounters(
            f"ncu {profiler.version} needs a driver for CUDA 13, and the installed driver is older; {_how_to_install()}"
        )
    return profiler


def _driver_is_before_cuda_13() -> bool:
    return (cuda := device.driver_cuda()) is not None and cuda[0] < 13


def _how_to_install() -> str:
    version = " 2025.2 or earlier" * _driver_is_before_cuda_13()
    return f"install Nsight Compute{version} (`nsight-compute` on conda-forge) and set TRACEGEN_NCU to its ncu"


def run(command: list[str]) -> tuple[int, str]:
    """Run a short ncu command. Returns its exit status and all that it printed."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
            errors="replace", env={**os.environ, "LC_ALL": "C"}, timeout=_ANSWER_S, check=False,
        )  # fmt: skip
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else f"no answer in {_ANSWER_S} s"
        raise NoCounters(f"{command[0]} does not run ({cause}); {_how_to_install()}") from None
    return done.returncode, done.stdout


@cache
def _ask(ncu: Path, *words: str) -> str:
    status, output = run([str(ncu), *words])
    if status:
        raise NoCounters(f"`{ncu} {words[0]}` fails ({_complaints(output)}); {_how_to_install()}")
    return output


def read_report(path: Path, timeout_s: float) -> Recording:
    """Read an ncu report into a Recording. A report that was cut short is first truncated to its last whole block.

    Raises `InputError` if it holds no kernel, or ncu needs more than `timeout_s` to export it.
    """
    if path.exists():
        report.drop_partial_block(path)
    try:
        with open_source(path, _MAX_REPORT_BYTES) as source:
            return report.read(source, timeout_s) if report.recognises(source.head) else read_profile(path)
    except subprocess.TimeoutExpired:
        raise InputError(f"ncu did not export its report within {timeout_s:.0f} s") from None


def explain(output: str) -> NoCounters | None:
    """Return the error with its cause and remedy if ncu's `output` shows a known failure, and otherwise None."""
    advice = diagnose(output)
    return NoCounters("; ".join(advice)) if advice else None


def unexplained(problem: str, output: str) -> NoCounters:
    """Return the error for a failure that `explain` does not know: `problem`, then what ncu printed."""
    return NoCounters(
        f"{problem}. It printed: {_complaints(output)}; set TRACEGEN_NCU to the ncu of the driver's CUDA version"
    )


def _complaints(output: str) -> str:
    """ncu's errors and warnings, or else its last line."""
    lines = re.findall(r"^==(?:ERROR|WARNING)==.*", output, re.MULTILINE) or output.strip().splitlines()[-1:]
    return " ".join(list(dict.fromkeys(lines))[:_MOST_COMPLAINTS]).rstrip(".") or "nothing"
