"""Finds NVIDIA's programs and the CUTLASS headers."""

import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from tracegen.system.errors import InputError
from tracegen.system.files import user_path

CUTLASS_INCLUDES = ("include", "tools/util/include", "examples/88_hopper_fmha")

_FOLDERS = (
    "usr/local/cuda/bin", "opt/cuda/bin", "usr/local/cuda-*/bin", "opt/nvidia/nsight-compute/*",
    "opt/nvidia/nsight-systems*/*/bin",
)  # fmt: skip


def find_program(name: str) -> Path | None:
    """Return the path of a program such as `ncu` or `nvcc`, or None if it is not installed.

    What the user has set comes first: `TRACEGEN_<NAME>`, then `CUDA_HOME` and `CUDA_PATH`. The PATH follows, then
    NVIDIA's wheels, then the usual CUDA folders, newest version first.
    """
    variable = f"TRACEGEN_{name.upper()}"
    if chosen := os.environ.get(variable):
        if not (found := shutil.which(user_path(chosen))):
            raise InputError(f"{variable} is {chosen}, which is not a program; give the path of {name}, or unset it")
        return Path(found).absolute()
    folders = [
        *(Path(os.environ[key], "bin") for key in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(key)),
        *os.get_exec_path(),
        *(folder / "cu13/bin" for folder in _package_folders("nvidia")),
        *(folder for pattern in _FOLDERS for folder in sorted(Path("/").glob(pattern), key=_version, reverse=True)),
    ]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return Path(found).absolute() if found else None


def _version(folder: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(folder))]


def _package_folders(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    return [Path(folder) for folder in spec.submodule_search_locations or ()] if spec else []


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
    if not (path := find_program("nvcc")):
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
    """Return the folder that holds CUTLASS's `include`: `CUTLASS_PATH` where that is set, else the wheel's."""
    override = os.environ.get("CUTLASS_PATH")
    for root in [Path(override)] if override else [folder / "source" for folder in _package_folders("cutlass_library")]:
        if (root / "include/cutlass/version.h").is_file():
            return root.resolve()
    raise InputError(
        "CUTLASS's headers were not found; run `pip install nvidia-cutlass==4.2.0.0`, or set CUTLASS_PATH to them"
    )
