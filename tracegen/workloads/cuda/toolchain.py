"""Finds NVIDIA's programs and the CUTLASS headers."""

import importlib.util
import os
import shutil
from pathlib import Path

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


def find_cutlass() -> Path | None:
    """The folder that holds CUTLASS's `include`: `CUTLASS_PATH` where that is set, else the wheel's."""
    override = os.environ.get("CUTLASS_PATH")
    roots = [Path(override)] if override else [folder / "source" for folder in _package_folders("cutlass_library")]
    return next((root.resolve() for root in roots if (root / "include/cutlass/version.h").is_file()), None)
