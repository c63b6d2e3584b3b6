"""Finds NVIDIA's profilers."""

import os
import re
import shutil
from pathlib import Path

from tracegen.system.errors import InputError
from tracegen.system.files import user_path

_FOLDERS = (
    "usr/local/cuda/bin", "opt/cuda/bin", "usr/local/cuda-*/bin", "opt/nvidia/nsight-compute/*",
    "opt/nvidia/nsight-systems*/*/bin",
)  # fmt: skip


def find_program(name: str) -> Path | None:
    """Return the path of a program such as `ncu`, or None if it is not installed.

    The variable `TRACEGEN_<NAME>` comes first, then the PATH, then the usual CUDA folders, newest version first.
    """
    variable = f"TRACEGEN_{name.upper()}"
    if chosen := os.environ.get(variable):
        if not (found := shutil.which(user_path(chosen))):
            raise InputError(f"{variable} is {chosen}, which is not a program; give the path of {name}, or unset it")
        return Path(found).absolute()
    toolkits = [Path(os.environ[key], "bin") for key in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(key)]
    usual = [folder for pattern in _FOLDERS for folder in sorted(Path("/").glob(pattern), key=_version, reverse=True)]
    found = shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, toolkits + usual)))
    return Path(found).absolute() if found else None


def _version(folder: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(folder))]
