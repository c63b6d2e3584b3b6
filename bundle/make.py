"""Writes the folder that `run.py` needs on a GPU machine without a network. `make gpu-bundle` runs this."""

import argparse
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from tracegen.corpus.layout import find_recordings
from tracegen.corpus.starter import Archives
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.files import scratch_path, user_path, write_text
from tracegen.workloads.cuda.build import HOPPER, LIBRARIES, build_libraries, export_libraries
from tracegen.workloads.kernelbench import find_problems
from tracegen.workloads.kernelbench.download import pinned_checkout

CHECKOUT = Path(__file__).resolve().parents[1]
MAX_BYTES = 40_000_000

_PROJECT = (
    "tracegen", "configs", "models", "tests/gpu", "tests/builders.py", "tests/conftest.py", "tests/real_ncu.py",
    "train.py", "evaluate.py", "pyproject.toml", "README.md", "LICENSE", "docs/capture.md",
    "benchmarks/sweep.py",
)  # fmt: skip
_PURE = ("hydra-core", "omegaconf", "antlr4-python3-runtime", "filelock", "platformdirs", "nvidia-cutlass")
_COMPILED = ("msgspec", "isal")
_PYTHONS = ("3.11", "3.12", "3.13")
_GLIBC = ("2_17", "2_28")
_MARK = "machine.txt"
"""The processor that the bundle's binaries are for. It also marks a folder as a bundle."""


def make(out: Path, kernelbench: Path | None, workloads: Mapping[str, Path | None]) -> None:
    """Write a bundle to the folder `out`. An earlier bundle there is replaced only once the new one is complete.

    `kernelbench` is a KernelBench checkout, or None to download one. `workloads` maps `backendbench` and `bench_cases`
    to the file or folder to include, or to None.
    """
    if out.exists() and not (out / _MARK).is_file() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out}: exists and is not a bundle; remove it, or name another folder")
    with scratch_path(out.parent) as new:
        for name in _PROJECT:
            _copy(CHECKOUT / name, new / "project" / name)
        _copy(CHECKOUT / "bundle/run.py", new / "run.py")
        write_text(new / _MARK, platform.machine())
        _add_kernelbench(kernelbench or pinned_checkout(), new / "KernelBench")
        for name, path in workloads.items():
            if path and not path.exists():
                raise InputError(f"{path}: does not exist; give {name.upper()}= a file or folder, or leave it empty")
            if path:
                _copy(path, new / "workloads" / name / (path.name if path.is_file() else ""))
            else:
                notice(f"Leaving out {name}; give {name.upper()}=PATH to include it.")
        if find_recordings(starter := CHECKOUT / "data/starter"):
            Archives(starter, [], new / "captured/starter.tar.gz", "data/starter", MAX_BYTES).pack()
        _add_wheels(new / "wheels")
        _add_libraries(new / "libraries")
        _fit(new)
        shutil.rmtree(out, ignore_errors=True)
        new.rename(out)
    print(f"{out}: {_size(out) / 1e6:.1f} MB ({_parts(out)})")


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(
            source, target, ignore=shutil.ignore_patterns(".*", "__pycache__"), copy_function=shutil.copyfile
        )
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)


def _add_kernelbench(checkout: Path, target: Path) -> None:
    problems = find_problems(checkout, [1, 2])
    if not all(re.fullmatch(r"L[12]_P\d+", problem.name) for problem in problems):
        raise InputError(f"{checkout}: is not a checkout of KernelBench; set KERNELBENCH= to one, or leave it empty")
    for problem in problems:
        _copy(problem.path, target / "KernelBench" / problem.path.parent.name / problem.path.name)
    if (checkout / "LICENSE").is_file():
        _copy(checkout / "LICENSE", target / "LICENSE")


def _add_wheels(folder: Path) -> None:
    """At the versions of the lock file. `pip wheel` builds antlr4's, which has none to download."""
    pins = {line.partition("==")[0].lower(): line for line in (CHECKOUT / "requirements.lock").read_text().split()}
    platforms = [f"--platform=manylinux_{glibc}_{platform.machine()}" for glibc in _GLIBC]
    commands = [["wheel", f"--wheel-dir={folder}", *(pins[name] for name in _PURE)]]
    for python in _PYTHONS:
        target = [f"--python-version={python}", "--only-binary=:all:", *platforms]
        commands.append(["download", f"--dest={folder}", *target, *(pins[name] for name in _COMPILED)])
    notice("Fetching the wheels.")
    for command in commands:
        done = subprocess.run([sys.executable, "-m", "pip", *command, "--no-deps"], capture_output=True, text=True)
        if done.returncode:
            said = done.stderr.strip().rpartition("\n")[2]
            raise InputError(f"`pip {command[0]}` failed ({said}); make the bundle where pip reaches its index")


def _add_libraries(folder: Path) -> None:
    built = build_libraries(LIBRARIES, HOPPER)
    for reason in built.values():
        if isinstance(reason, str):
            raise InputError(reason)
    export_libraries({name: Path(path) for name, path in built.items()}, HOPPER, folder)


def _fit(bundle: Path) -> None:
    """Keep the bundle within `MAX_BYTES` by dropping CUTLASS's headers. Raises `InputError` if that is not enough."""
    if _size(bundle) > MAX_BYTES:
        notice(f"Leaving out CUTLASS's headers to save room; only a GPU other than {HOPPER} needs them.")
        next(bundle.glob("wheels/nvidia_cutlass-*")).unlink()
    if _size(bundle) > MAX_BYTES:
        raise InputError(f"the bundle would exceed {MAX_BYTES / 1e6:.0f} MB ({_parts(bundle)}); give it fewer files")


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _parts(bundle: Path) -> str:
    return ", ".join(f"{part.name} {_size(part) / 1e6:.1f}" for part in sorted(bundle.iterdir()) if part.is_dir())


def main() -> int:
    """Make the bundle that the command line describes. Returns the exit status: 2 after an error, else 0."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    for name in ("kernelbench", "backendbench", "bench_cases"):
        parser.add_argument(f"--{name}")
    paths = {name: user_path(text) if text else None for name, text in vars(parser.parse_args()).items()}
    try:
        make(paths.pop("out") or Path(), paths.pop("kernelbench"), paths)
    except (InputError, OSError) as error:
        notice(f"tracegen: {error}")
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
