"""Checks what this machine can capture, and says how to install what is missing."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tracegen.capture import ncu
from tracegen.capture.device import driver_version
from tracegen.errors import InputError
from tracegen.readers.profile import read_profile
from tracegen.workloads.cuda.build import find_cutlass, find_nvcc

_NO_NCU = "install Nsight Compute (`nsight-compute` on conda-forge) and put ncu on PATH, or use backend=launch"
_PROBE = "import torch; torch.ones(8, device='cuda').add_(1); torch.cuda.synchronize()"


class Check(NamedTuple):
    """One requirement of capturing: what was found of it, and what to do if it is missing."""

    name: str
    found: str | None
    """A version, path or name to show the user; None if the requirement is not met."""
    remedy: str


def require_gpu() -> None:
    """Raise `InputError` unless there is an NVIDIA driver, a CUDA build of PyTorch and a visible GPU."""
    for check in _gpu_checks():
        if not check.found:
            raise InputError(f"capturing needs the {check.name}; {check.remedy}, or simulate with backend=estimate")


def require_ncu() -> Path:
    """Return the path of Nsight Compute's `ncu`. Raises `NoCounters` if it is not installed."""
    if not (path := ncu.find_ncu()):
        raise ncu.NoCounters(f"ncu is not installed; {_NO_NCU}")
    return path


def checks() -> list[Check]:
    """Check the driver, PyTorch, the GPU, nvcc, CUTLASS, ncu and the permission to read counters, in that order.

    Where there is a GPU and ncu, the last check profiles one small kernel.
    """
    gpu = _gpu_checks()
    try:
        profiler, remedy = ncu.find_ncu(), _NO_NCU
    except InputError as error:
        profiler, remedy = None, str(error)
    tools = {
        "nvcc": (find_nvcc(), "install the CUDA toolkit, 12.3 or later, and put nvcc on PATH"),
        "CUTLASS": (find_cutlass(), "run `pip install nvidia-cutlass==4.2.0.0`, or set CUTLASS_PATH"),
        "ncu": (profiler, remedy),
    }
    found = [Check(name, str(path) if path else None, remedy) for name, (path, remedy) in tools.items()]
    if all(check.found for check in gpu) and profiler:
        return [*gpu, *found, _permission()]
    return [*gpu, *found, Check("counter permission", None, "it can be checked once a GPU and ncu work")]


def _gpu_checks() -> list[Check]:
    import torch

    names = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count() * torch.cuda.is_available())]
    build = torch.version.cuda and f"{torch.__version__}, CUDA {torch.version.cuda}"
    driver = driver_version() or (names and "version unknown") or None
    return [
        Check("NVIDIA driver", driver, "install it, or start the container with --gpus all"),
        Check("CUDA build of PyTorch", build, "install one as https://pytorch.org/get-started/locally/ says"),
        Check("GPU", ", ".join(names) or None, "check CUDA_VISIBLE_DEVICES, and that the driver is new enough"),
    ]


def _permission() -> Check:
    """Test the permission to read counters by collecting our metrics for one small kernel."""
    import torch

    with tempfile.TemporaryDirectory() as folder:
        report, output = Path(folder, "probe.ncu-rep"), ""
        try:
            metrics = ncu.metrics_for(torch.cuda.get_device_capability())
            command = ncu.profile_command(require_ncu(), metrics, report, from_start=True, launch_count=1)
            probe = [*command, sys.executable, "-c", _PROBE]
            result = subprocess.run(probe, capture_output=True, text=True, timeout=180, check=False)
            output = result.stdout + result.stderr
            return Check("counter permission", f"{len(read_profile(report).metrics)} metrics collected", "")
        except (InputError, subprocess.TimeoutExpired) as error:
            last = output.strip().rpartition("\n")[2] or error
            return Check("counter permission", None, ncu.explain(output) or f"{last}; backend=launch needs no ncu")
