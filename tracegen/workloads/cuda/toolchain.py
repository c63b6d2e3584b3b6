"""Finds NVIDIA's programs and the CUTLASS headers."""

import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from tracegen.system.errors import InputError

CUTLASS_INCLUDES = ("include", "tools/util/include", "examples/88_hopper_fmha")


def _package_folders(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    return [Path(folder) for folder in spec.submodule_search_locations or ()] if spec else []


def find_tool(name: str) -> Path | None:
    """Return the path of a CUDA toolkit program, or None.

    It looks under `CUDA_HOME`, on `PATH`, in NVIDIA's wheels and in /usr/local/cuda, in that order.
    """
    folders = [
        *([Path(home) / "bin"] if (home := os.environ.get("CUDA_HOME")) else []),
        *os.get_exec_path(),
        *(folder / "cu13" / "bin" for folder in _package_folders("nvidia")),
        "/usr/local/cuda/bin",
    ]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return Path(found).absolute() if found else None


def find_nvcc() -> Path | None:
    """Return the path of the CUDA compiler, or None if `find_tool` finds none."""
    return find_tool("nvcc")


class Compiler(NamedTuple):
    """An nvcc that runs, with its CUDA version and the compute capabilities that it compiles for, such as 80."""

    path: Path
    version: tuple[int, int]
    banner: str
    """All that `nvcc --version` prints."""
    targets: list[int]

    def __str__(self) -> str:
        return "nvcc {}.{}".format(*self.version)


def require_nvcc(driver_cuda: tuple[int, int] | None = None) -> Compiler:
    """Return the CUDA compiler. Raises `InputError` without one, or if it is too new for a driver of `driver_cuda`."""
    if not (path := find_nvcc()):
        raise InputError("nvcc is not installed; install the CUDA toolkit, or set CUDA_HOME to it")
    try:
        banner, targets = (
            subprocess.check_output([path, flag], text=True) for flag in ("--version", "--list-gpu-code")
        )
        major, minor = re.findall(r"release (\d+)\.(\d+)", banner)[0]
    except (OSError, subprocess.CalledProcessError, IndexError):
        raise InputError(f"{path} does not run; set CUDA_HOME to a working CUDA toolkit") from None
    nvcc = Compiler(path, (int(major), int(minor)), banner, [int(n) for n in re.findall(r"sm_(\d+)", targets)])
    if driver_cuda and driver_cuda[0] < nvcc.version[0]:  # a library holds the CUDA runtime of its compiler
        raise InputError(
            f"{nvcc} is too new for this driver, which supports CUDA {driver_cuda[0]}.{driver_cuda[1]}; "
            f"set CUDA_HOME to a CUDA {driver_cuda[0]} toolkit"
        )
    return nvcc


def require_cutlass() -> Path:
    """Return what `find_cutlass` finds. Raises `InputError` if that is nothing."""
    if not (folder := find_cutlass()):
        raise InputError(
            "CUTLASS's headers were not found; run `pip install nvidia-cutlass==4.2.0.0`, or set CUTLASS_PATH to them"
        )
    return folder


def find_cutlass() -> Path | None:
    """The folder that holds CUTLASS's `include`: `CUTLASS_PATH` where that is set, else the wheel's."""
    override = os.environ.get("CUTLASS_PATH")
    roots = [Path(override)] if override else [folder / "source" for folder in _package_folders("cutlass_library")]
    return next((root.resolve() for root in roots if (root / "include/cutlass/version.h").is_file()), None)
