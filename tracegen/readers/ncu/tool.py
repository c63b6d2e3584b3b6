"""Finds the `ncu` program and explains its error messages."""

import re
from pathlib import Path

from tracegen.system.nvidia import find_program

_FAILURES = {
    "ERR_NVGPUCTRPERM": (
        "the driver reserves GPU counters for administrators (ERR_NVGPUCTRPERM)",
        "have an administrator load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0, "
        "or start the container with --cap-add=SYS_ADMIN; under WSL, allow them in the NVIDIA Control Panel",
    ),
    "GPU units that are shared with other MIG instances": (
        "this MIG instance shares its memory with others, so ncu cannot read its counters",
        "use a whole GPU, or a GPU instance with a single compute instance",
    ),
    r"Profiling is not supported on (the |this )?(device|specific SKU|NVIDIA Crypto)": (
        "this ncu cannot profile this GPU",
        "set TRACEGEN_NCU to an ncu of the driver's CUDA version",
    ),
    r"InterprocessLockFailed|Failed to open(/create)? lock file": (
        "ncu cannot open its lock file, which may belong to another user",
        "set TMPDIR to a folder of your own",
    ),
    "CUDA_INJECTION64_PATH is set": (
        "another profiler is loaded into every CUDA program",
        "unset CUDA_INJECTION64_PATH",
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
    """Return the path of `ncu` from `TRACEGEN_NCU`, the PATH or a CUDA folder, or None if there is none."""
    return find_program("ncu")


def diagnose(output: str) -> tuple[str, str] | None:
    """The cause and the remedy of a known failure in what `ncu` printed."""
    return next((advice for pattern, advice in _FAILURES.items() if re.search(pattern, output, re.IGNORECASE)), None)
