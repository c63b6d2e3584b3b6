"""Compiles the CUDA libraries into a cache. It needs neither a GPU nor PyTorch."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.files import scratch_path, user_path, write_json
from tracegen.system.nvidia import CUTLASS_INCLUDES, Compiler, require_cutlass, require_nvcc
from tracegen.system.resources import cache_dir, usable_cores
from tracegen.workloads.edits import digest

SOURCES = Path(__file__).resolve().parent / "src"
HOPPER = "sm_90a"
FLAGS = (
    "-std=c++17", "-O3", "-DNDEBUG", "--expt-relaxed-constexpr", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden",
)  # fmt: skip
_BYTES_PER_JOB = 4 * 2**30
_POLL_S = 0.1
_PREBUILT = "prebuilt.json"
"""The index of a folder of prebuilt libraries. It maps the digest of a library's code and flags to its file name."""


@dataclass(frozen=True)
class Library:
    """What the library of one `.cu` file in `SOURCES` needs: which GPUs, which nvcc, and whether CUTLASS."""

    oldest: int = 0
    """The lowest compute capability that it supports, as in 80 for sm_80."""
    only: str | None = None
    """The one architecture that it supports, if there is just one."""
    cutlass: bool = False
    cuda: tuple[int, int] = (0, 0)
    """The oldest nvcc that it works with. Under an older one, CUTLASS may compile a kernel that cannot run."""

    def unsupported(self, arch: str) -> str | None:
        """Return why the library cannot be built for `arch`, such as `sm_80`, or None if it can."""
        if self.only and arch != self.only:
            return f"needs {self.only}, not {arch}"
        return f"needs sm_{self.oldest} or later, not {arch}" if _capability(arch) < self.oldest else None


LIBRARIES = {
    "cutlass_fmha": Library(only=HOPPER, cutlass=True),
    "cutlass_gemm": Library(oldest=80, cutlass=True),
    "cutlass_ws_overlap": Library(only=HOPPER, cutlass=True),
    "cutlass_fp8_gemm": Library(only=HOPPER, cutlass=True),
    "cutlass_sparse_gemm": Library(only=HOPPER, cutlass=True, cuda=(12, 2)),
    "cutlass_grouped_gemm": Library(only=HOPPER, cutlass=True, cuda=(12, 3)),
    "vector_add": Library(),
    "gather": Library(),
    "scatter": Library(),
    "reduction": Library(),
    "expand": Library(),
    "wgmma": Library(only=HOPPER),
}


def architecture(capability: tuple[int, int]) -> str:
    """Return nvcc's target for a compute capability, such as `sm_80`. Hopper gets `sm_90a`, which `wgmma` needs."""
    major, minor = capability
    return HOPPER if (major, minor) == (9, 0) else f"sm_{major}{minor}"


def build_libraries(names: Iterable[str], arch: str) -> dict[str, Path | str]:
    """Compile the named libraries for `arch`, unless cached. Maps each name to its path, or to why it has none."""
    with compiling(names, arch) as builds:
        return {name: build.result() for name, build in builds.items()}


@contextmanager
def compiling(
    names: Iterable[str], arch: str, driver_cuda: tuple[int, int] | None = None
) -> Iterator[dict[str, Future[Path | str]]]:
    """As `build_libraries`, but in the background, with a future per name. Leaving the block kills the compilers.

    With `driver_cuda`, nothing is compiled that a driver of this CUDA version could not run.
    """
    _capability(arch)
    wanted = list(dict.fromkeys(names))
    if unknown := [name for name in wanted if name not in LIBRARIES]:
        raise InputError(f"{unknown[0]!r} is not a CUDA library; choose from {', '.join(LIBRARIES)}")
    pool, stop = ThreadPoolExecutor(_jobs()), threading.Event()
    try:
        builds: dict[str, Future[Path | str]] = {name: Future() for name in wanted}
        for name in wanted:
            if ready := _prebuilt(name, arch):
                builds[name].set_result(ready)
            else:
                builds[name] = pool.submit(_build, name, arch, driver_cuda, stop)
        yield builds
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def obstacle(name: str, arch: str, driver_cuda: tuple[int, int] | None) -> str | None:
    """Return why this machine cannot build and run a library for `arch`, as far as is known without compiling."""
    tools = None if _prebuilt(name, arch) else _tools(name, arch, driver_cuda)
    return tools if isinstance(tools, str) else None


def prebuilt_folder() -> Path | None:
    """Return the folder of prebuilt libraries that `TRACEGEN_LIBRARIES` names, or None if that is not set.

    Raises `InputError` if `export_libraries` did not write that folder.
    """
    if not (named := os.environ.get("TRACEGEN_LIBRARIES")):
        return None
    if not (user_path(named) / _PREBUILT).is_file():
        raise InputError(
            f"TRACEGEN_LIBRARIES is {named}, which has no {_PREBUILT}; "
            "set it to the `libraries` folder of a GPU bundle, or unset it"
        )
    return user_path(named).resolve()


def export_libraries(built: Mapping[str, Path], arch: str, folder: Path) -> None:
    """Copy libraries that were built for `arch` into `folder`, with an index.

    With `TRACEGEN_LIBRARIES` set to that folder, another machine uses them whichever nvcc it has, or without one.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for path in built.values():
        shutil.copy(path, folder)
    write_json(folder / _PREBUILT, {_digest(name, arch): path.name for name, path in built.items()})


def _prebuilt(name: str, arch: str) -> Path | None:
    folder = prebuilt_folder()
    file = json.loads((folder / _PREBUILT).read_bytes()).get(_digest(name, arch)) if folder else None
    return folder / file if folder and file and (folder / file).is_file() else None


def _flags(arch: str) -> list[str]:
    return [*FLAGS, f"-DTRACEGEN_SM={_capability(arch)}", f"-gencode=arch={arch.replace('sm', 'compute')},code={arch}"]


def _sources(name: str) -> list[bytes]:
    """The code of a library's source and of our headers that it includes, directly or not, in the order of paths."""
    found, waiting = {}, [SOURCES / f"{name}.cu"]
    while waiting:
        if (path := waiting.pop()) not in found:
            found[path] = path.read_bytes()
            waiting += [SOURCES / header for header in re.findall(r'#include "(\w+\.cuh)"', found[path].decode())]
    return [found[path] for path in sorted(found)]


def source_digest(name: str) -> str:
    """Return a digest of a library's source and our headers, without their comments and layout."""
    return digest([re.sub(rb"//.*", b"", source).split() for source in _sources(name)])


def _digest(name: str, arch: str) -> str:
    return hashlib.sha256(repr([_flags(arch), *_sources(name)]).encode()).hexdigest()


def _capability(arch: str) -> int:
    match = re.fullmatch(r"sm_(\d{2,3})[af]?", arch)
    if not match or arch == "sm_90":
        raise InputError(f"arch={arch} is not a target; write it like sm_80, or {HOPPER} for Hopper")
    return int(match[1])


def _jobs() -> int:
    """How many compilers the cores and the free memory allow, within a container's limit too."""
    limits = []
    for file, pattern, unit in [
        ("/proc/meminfo", r"MemAvailable:\s*(\d+)", 1024),
        ("/sys/fs/cgroup/memory.max", r"(\d+)", 1),
        ("/sys/fs/cgroup/memory/memory.limit_in_bytes", r"(\d+)", 1),
    ]:
        with suppress(OSError):
            limits += [int(number) * unit for number in re.findall(pattern, Path(file).read_text())]
    return max(min(usable_cores(), min(limits, default=0) // _BYTES_PER_JOB), 1)


def _tools(name: str, arch: str, driver_cuda: tuple[int, int] | None) -> tuple[Compiler, Path | None] | str:
    """The compiler, and CUTLASS's folder if the library needs it; or else why it cannot be built."""
    library = LIBRARIES[name]
    if reason := library.unsupported(arch):
        return f"{name} {reason}"
    try:
        nvcc, cutlass = require_nvcc(driver_cuda), require_cutlass() if library.cutlass else None
    except InputError as error:
        return f"{name} cannot be built, since {error}"
    if _capability(arch) not in nvcc.targets:
        age = "an older" if _capability(arch) < min(nvcc.targets, default=0) else "a newer"
        return f"{name} cannot be built, since {nvcc} does not know {arch}; set CUDA_HOME to {age} CUDA toolkit"
    if nvcc.version < library.cuda:
        return "{} needs nvcc {}.{} or later, not {}; set CUDA_HOME to a newer CUDA toolkit".format(
            name, *library.cuda, nvcc
        )
    return nvcc, cutlass


def _build(name: str, arch: str, driver_cuda: tuple[int, int] | None, stop: threading.Event) -> Path | str:
    if isinstance(tools := _tools(name, arch, driver_cuda), str):
        return tools
    nvcc, cutlass = tools
    flags, source = _flags(arch), SOURCES / f"{name}.cu"
    headers = [(cutlass / "include/cutlass/version.h").read_bytes()] if cutlass else []
    key = hashlib.sha256(repr([nvcc.banner, flags, *_sources(name), *headers]).encode()).hexdigest()
    target = cache_dir("cuda") / f"{name}-{arch}-{key[:16]}.so"
    if target.is_file():
        return target

    includes = [f"-I{cutlass / folder}" for folder in CUTLASS_INCLUDES] if cutlass else []
    wheel_libraries = f"-L{nvcc.path.parent.parent / 'lib'}"  # nvcc itself looks in lib64
    while not stop.is_set():
        with suppress(Timeout), FileLock(target.with_suffix(".lock"), timeout=_POLL_S):
            if target.is_file():
                return target
            notice(f"Compiling {name} for {arch}; this can take minutes.")
            return _compile(name, [str(nvcc.path), *flags, *includes, wheel_libraries, str(source)], target, stop)
    return f"{name} was not compiled in time"


def _compile(name: str, command: list[str], target: Path, stop: threading.Event) -> Path | str:
    log = target.with_suffix(".log")
    with scratch_path(target.parent) as partial, log.open("w", errors="replace") as stream:
        print(*command, file=stream, flush=True)
        # A process group of its own, since nvcc leaves the work to its children.
        done = subprocess.Popen([*command, "-o", partial], stdout=stream, stderr=stream, process_group=0)
        while done.poll() is None:
            if stop.wait(_POLL_S):
                os.killpg(done.pid, signal.SIGKILL)
                done.wait()
                return f"{name} was not compiled in time"
        if done.returncode == 0:
            return partial.replace(target)
    printed = log.read_text(errors="replace").splitlines()[1:]
    errors = (line.strip() for line in printed if re.search(r"\b(error|fatal)\b", line))
    return f"{name} does not compile: {next(errors, f'nvcc ended with status {done.returncode}')[:300]}; see {log}"
