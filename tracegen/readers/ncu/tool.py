"""Finds the `ncu` program and understands its complaints."""

import os
import re
import shutil
from pathlib import Path

from tracegen.errors import InputError

_FOLDERS = ("usr/local/cuda/bin", "opt/cuda/bin", "usr/local/cuda-*/bin", "opt/nvidia/nsight-compute/*")

_FAILURES = {
    "ERR_NVGPUCTRPERM": (
        "the driver reserves GPU counters for administrators (ERR_NVGPUCTRPERM)",
        "have an administrator load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0, "
        "or start the container with --cap-add=SYS_ADMIN",
    ),
    "LibraryNotLoaded": (
        "ncu cannot load the driver's profiling library (LibraryNotLoaded), as in some sandboxes",
        "profile outside the sandbox, with an ncu that supports the driver",
    ),
    r"driver resource was unavailable|ResourceUnavailable|==ERROR==.*DCGM": (
        "another tool, usually DCGM, holds the GPU's counters",
        "free them with `dcgmi profile --pause`",
    ),
    r"failed to connect to the CUDA driver": (
        "ncu cannot connect to the CUDA driver",
        "install NVIDIA's driver and keep any stub libcuda.so off the library path",
    ),
    r"driver is not compatible with Nsight Compute": (
        "the CUDA driver does not match this ncu",
        "update the driver or set TRACEGEN_NCU to an ncu of the driver's CUDA version",
    ),
}


def find_ncu() -> Path | None:
    """`TRACEGEN_NCU`, else `ncu` on the PATH, else in the usual CUDA folders, newest version first."""
    if chosen := os.environ.get("TRACEGEN_NCU"):
        if not (found := shutil.which(Path(chosen).expanduser())):
            raise InputError(f"TRACEGEN_NCU is {chosen}, which is not a program; give the path of ncu, or unset it")
        return Path(found).absolute()
    toolkits = [Path(os.environ[name], "bin") for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    usual = [folder for pattern in _FOLDERS for folder in sorted(Path("/").glob(pattern), key=_version, reverse=True)]
    found = shutil.which("ncu") or shutil.which("ncu", path=os.pathsep.join(map(str, toolkits + usual)))
    return Path(found).absolute() if found else None


def _version(folder: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(folder))]


def diagnose(output: str) -> tuple[str, str] | None:
    """The cause and the remedy of a known failure in what `ncu` printed."""
    return next((advice for pattern, advice in _FAILURES.items() if re.search(pattern, output, re.IGNORECASE)), None)
