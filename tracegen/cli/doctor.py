"""usage: tracegen doctor

Checks the driver, the GPU, PyTorch, nvcc, CUTLASS, ncu and the permission to read counters.
"""

from tracegen.capture.doctor import checks
from tracegen.cli.arguments import Invocation
from tracegen.workloads.cuda.build import prebuilt_folder

_GPU = ("NVIDIA driver", "CUDA build of PyTorch", "GPU")
_NEEDS = {
    "backend=estimate": (),
    "backend=launch": _GPU,
    "backend=nsight": (*_GPU, "ncu", "counter permission"),
    "CUDA micro-kernels": (*_GPU, "nvcc"),
    "CUTLASS motifs": (*_GPU, "nvcc", "CUTLASS"),
}


def run(call: Invocation) -> None:
    """Print each check with its remedy, and then which backends and motifs are ready on this machine."""
    results = checks()
    for check in results:
        print(f"{'ok' if check.found else 'MISSING':8} {check.name}: {check.found or check.remedy}")
    lacking = {check.name for check in results if not check.found}
    if folder := prebuilt_folder():
        print(f"{'ok':8} CUDA libraries: {folder}; on the GPU that they were built for, they need no nvcc or CUTLASS")
    print()
    for use, needs in _NEEDS.items():
        missing = [name for name in needs if name in lacking]
        print(f"{use}: " + (f"needs {', '.join(missing)}" if missing else "ready"))
