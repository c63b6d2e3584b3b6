"""usage: tracegen doctor

Checks the driver, the GPU, PyTorch, nvcc, CUTLASS, ncu and the permission to read counters. ncu is given the command
line of a capture, which needs no GPU. With a GPU, it also says which CUDA motifs would be skipped, and why.
"""

from tracegen.api.settings import Invocation
from tracegen.capture.doctor import checks, motif_obstacles
from tracegen.workloads.cuda.build import prebuilt_folder

_GPU = ("NVIDIA driver", "CUDA build of PyTorch", "GPU")
_BACKENDS = {"backend=estimate": (), "backend=launch": _GPU, "backend=nsight": (*_GPU, "ncu", "counter permission")}
_MOTIFS = {"CUDA micro-kernels": (*_GPU, "nvcc"), "CUTLASS motifs": (*_GPU, "nvcc", "CUTLASS")}


def run(call: Invocation) -> None:
    """Print each check with its remedy, and then which backends and motifs are ready on this machine."""
    results = checks()
    for check in results:
        print(f"{'ok' if check.ok else 'MISSING':8} {check.name}: {check.text}")
    lacking = {check.name for check in results if not check.ok}
    if folder := prebuilt_folder():
        print(f"{'ok':8} CUDA libraries: {folder}; on the GPU that they were built for, they need no nvcc or CUTLASS")
    print()
    has_gpu = lacking.isdisjoint(_GPU)
    for use, needs in (_BACKENDS if has_gpu else _BACKENDS | _MOTIFS).items():
        missing = [name for name in needs if name in lacking]
        print(f"{use}: " + (f"needs {', '.join(missing)}" if missing else "ready"))
    for motif, reason in motif_obstacles().items() if has_gpu else ():
        print(f"kernel={motif}: " + (f"skipped; it{reason.removeprefix(motif)}" if reason else "ready"))
