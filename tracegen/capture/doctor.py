"""Checks what this machine can capture, and says how to install what is missing."""

import re
import shlex
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tracegen.capture import device, ncu
from tracegen.readers.profile import read_profile
from tracegen.system.errors import InputError
from tracegen.system.nvidia import require_cutlass, require_nvcc
from tracegen.traces.formulas import METRICS
from tracegen.workloads.cuda.build import architecture, obstacle

Version = tuple[int, int]

_BUILDS = {
    # A build: the major CUDA version that its driver needs, and the compute capabilities that it has kernels for.
    "2.13.0+cu130": (13, (7, 5), (12, 9)),
    "2.13.0+cu126": (12, (5, 0), (9, 0)),
    "2.11.0+cu128": (12, (7, 5), (12, 9)),  # for Blackwell under a CUDA 12 driver
}
"""PyTorch's own builds, best first. The first is the one that the lock file gives."""
_ONE_KERNEL = [sys.executable, "-c", "import torch; torch.ones(8, device='cuda').add_(1); torch.cuda.synchronize()"]
_ONE_KERNEL_S = 180
_HOPPER = (9, 0)


class Check(NamedTuple):
    """One requirement of capturing, and whether this machine meets it."""

    name: str
    ok: bool
    text: str
    """What was found, or else the cause and the remedy."""


def require_gpu() -> None:
    """Raise `InputError` unless there is an NVIDIA driver, a PyTorch that suits it, and a visible GPU."""
    try:
        for find in (_driver, _pytorch, _gpu_names):
            find()
    except InputError as error:
        raise InputError(f"{error}, or simulate with backend=estimate") from None


def cannot_run_kernels(error: str) -> str:
    """Return the cause and the remedy for a GPU on which a first kernel failed with `error`."""
    return (
        f"the GPU runs no kernel ({error}); if nvidia-smi shows that another process holds it, wait for that or "
        "choose another GPU with CUDA_VISIBLE_DEVICES"
    )


def checks() -> list[Check]:
    """Check the driver, PyTorch, the GPU, nvcc, CUTLASS, ncu and the permission to read counters, in that order.

    Where there is a GPU, one small kernel is run, and then run again under ncu.
    """
    gpu = [_check("NVIDIA driver", _driver), _check("CUDA build of PyTorch", _pytorch), _check("GPU", _working_gpu)]
    tools = [_check("nvcc", _nvcc), _check("CUTLASS", require_cutlass), profiler := _check("ncu", _ncu)]
    if all(check.ok for check in (*gpu, profiler)):
        return [*gpu, *tools, _check("counter permission", _permission)]
    return [*gpu, *tools, Check("counter permission", False, "it can be checked once a GPU and ncu work")]


def motif_obstacles() -> dict[str, str | None]:
    """For each CUDA motif, why the first visible GPU would skip it, or None if it can run."""
    from tracegen.workloads.cuda.motifs import MOTIFS

    arch = architecture(_visible_gpus()[0][1])
    return {motif: obstacle(motif, arch, device.driver_cuda()) for motif in MOTIFS}


def _check(name: str, find: Callable[[], object]) -> Check:
    try:
        return Check(name, True, str(find()))
    except InputError as error:
        return Check(name, False, str(error))


def _visible_gpus() -> list[tuple[str, Version]]:
    """The name and compute capability of each GPU that PyTorch sees. This opens no CUDA context."""
    import torch

    with warnings.catch_warnings(action="ignore"):  # PyTorch warns of what `_pytorch` explains
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        return [(torch.cuda.get_device_name(i), torch.cuda.get_device_capability(i)) for i in range(count)]


def _driver() -> str:
    version, cuda = device.driver_version(), device.driver_cuda()
    if not version and not _visible_gpus():
        raise InputError("no NVIDIA driver was found; install it, or start the container with --gpus all")
    return (version or "version unknown") + (", for CUDA up to {}.{}".format(*cuda) if cuda else "")


def _pytorch() -> str:
    import torch

    build, driver, visible = torch.version.cuda, device.driver_cuda(), [gpu for _, gpu in _visible_gpus()]
    if not build:
        cause = "is built without CUDA"
    elif not visible and driver and driver[0] < int(build.partition(".")[0]):
        cause = "is built for CUDA {}, and the driver supports only CUDA {}.{}".format(build, *driver)
    elif visible and not any(_has_kernels_for(torch.cuda.get_arch_list(), gpu) for gpu in visible):
        cause = "has no kernels for this GPU's compute capability, {}.{}".format(*max(visible))
    else:
        return f"{torch.__version__}, CUDA {build}"
    raise InputError(f"PyTorch {torch.__version__} {cause}; {_remedy(driver, visible or device.capabilities())}")


def _has_kernels_for(architectures: Sequence[str], capability: Version) -> bool:
    """Whether a build with these `torch.cuda.get_arch_list()` runs on a GPU of that compute capability.

    Machine code runs on later GPUs of the same major version, and PTX on all later ones.
    """
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures))
    return any(
        (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in targets
    )


def _remedy(driver_cuda: Version | None, capabilities: Sequence[Version]) -> str:
    """Say how to get a PyTorch that runs on the newest of these GPUs, under a driver of that CUDA version."""
    gpu = max(capabilities, default=_HOPPER)
    suitable = {build: cuda for build, (cuda, oldest, newest) in _BUILDS.items() if oldest <= gpu <= newest}
    for build, cuda in suitable.items():
        if not driver_cuda or cuda <= driver_cuda[0]:
            index = f"https://download.pytorch.org/whl/{build.partition('+')[2]}"
            return f"run `{shlex.quote(sys.executable)} -m pip install torch=={build} --index-url {index}`"
    if suitable:
        return f"update the driver to one for CUDA {min(suitable.values())} or later"
    return "install a build for this GPU, as https://pytorch.org/get-started/locally/ says"


def _gpu_names() -> str:
    if not (gpus := _visible_gpus()):
        raise InputError("PyTorch sees no GPU; check the driver, PyTorch's build and CUDA_VISIBLE_DEVICES")
    return ", ".join(f"{name} (sm_{major}{minor})" for name, (major, minor) in gpus)


def _working_gpu() -> str:
    names = _gpu_names()
    try:
        subprocess.run(_ONE_KERNEL, capture_output=True, text=True, timeout=_ONE_KERNEL_S, check=True)
    except subprocess.TimeoutExpired:
        raise InputError(cannot_run_kernels(f"no answer in {_ONE_KERNEL_S} s")) from None
    except subprocess.CalledProcessError as error:
        said = next((line for line in error.stderr.splitlines() if "Error: " in line), f"status {error.returncode}")
        raise InputError(cannot_run_kernels(said)) from None
    return names + ("" if device.allows_two_processes() else "; a capture's two workers will take turns on it")


def _nvcc() -> str:
    nvcc = require_nvcc(device.driver_cuda())
    return "{}.{}, {}".format(*nvcc.version, nvcc.path)


def _ncu() -> str:
    profiler = ncu.require_ncu()
    gpus = [gpu for _, gpu in _visible_gpus()] or device.capabilities() or [_HOPPER]
    profiler.try_command(gpus[0])
    return f"{profiler.version}, {profiler.path}; it accepts the command line of a capture"


def _permission() -> str:
    """Test the permission to read counters by collecting our metrics for one small kernel."""
    profiler = ncu.require_ncu()
    metrics = profiler.metrics(_visible_gpus()[0][1])
    with tempfile.TemporaryDirectory(prefix="tracegen-") as folder:
        report = Path(folder, "probe.ncu-rep")
        _, output = ncu.run([*profiler.command(metrics, report, from_start=True, launch_count=1), *_ONE_KERNEL])
        collected: set[str] = set()
        with suppress(InputError):
            collected = read_profile(report).metrics.keys() & METRICS.values()
    if not collected:
        raise ncu.explain(output) or ncu.unexplained("ncu collected no counters for a small kernel", output)
    return f"{len(collected)} of {len(METRICS)} metrics collected"
