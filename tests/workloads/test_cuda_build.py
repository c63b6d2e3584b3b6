"""The cache and the `build` command, with a script in the place of nvcc."""

import math
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tracegen.capture.backends import Backend
from tracegen.capture.sweep import WorkloadQueue
from tracegen.system import nvidia
from tracegen.system.errors import InputError
from tracegen.workloads.base import Workload
from tracegen.workloads.cuda import build
from tracegen.workloads.cuda.build import LIBRARIES, architecture, build_libraries, obstacle

NVCC = """#!/bin/sh
home=$(dirname "$0")/..
[ "$1" = --version ] && exec cat "$home/version"
[ "$1" = --list-gpu-code ] && exec echo sm_75 sm_80 sm_90 sm_100 sm_120
echo "$@" >> "$home/calls"
for output; do :; done
echo library > "$output"
[ -e "$home/slow" ] && sleep 0.5
while [ -e "$home/held" ]; do sleep 0.05; done
[ -e "$home/broken" ] && printf 'a warning\\nx.cu(3): error: no such type\\n' && exit 1
exit 0
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name, text in {"bin/nvcc": NVCC, "version": "release 13.0", "cutlass/include/cutlass/version.h": "4.2"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "bin/nvcc").chmod(0o755)
    monkeypatch.delenv("TRACEGEN_NVCC", raising=False)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("CUTLASS_PATH", str(tmp_path / "cutlass"))
    monkeypatch.setenv("TRACEGEN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(build, "SOURCES", shutil.copytree(build.SOURCES, tmp_path / "src"))
    return tmp_path


def built(name="cutlass_gemm", arch="sm_90a"):
    return build_libraries([name], arch)[name]


def calls(home):
    return (home / "calls").read_text().splitlines()


def test_the_table_names_every_source():
    assert set(LIBRARIES) == {path.stem for path in build.SOURCES.glob("*.cu")}


def test_architectures():
    assert [architecture(c) for c in [(8, 0), (8, 9), (9, 0), (12, 0)]] == ["sm_80", "sm_89", "sm_90a", "sm_120"]
    assert isinstance(built(arch="sm_120"), Path)
    assert built(arch="sm_75") == "cutlass_gemm needs sm_80 or later, not sm_75"
    assert built("wgmma", "sm_100") == "wgmma needs sm_90a, not sm_100"
    with pytest.raises(InputError, match="sm_90a for Hopper"):
        built(arch="sm_90")


def test_a_library_is_compiled_once(home):
    first = built()
    (home / "src/gather.cu").write_text("// another library")
    assert built() == first
    assert len(calls(home)) == 1 and "arch=compute_90a,code=sm_90a" in calls(home)[0]


@pytest.mark.parametrize(
    "file", ["src/cutlass_gemm.cu", "src/plan.cuh", "version", "cutlass/include/cutlass/version.h"]
)
def test_the_key_follows_sources_headers_and_versions(home, file):
    first = built()
    (home / file).write_text((home / file).read_text() + "\n")
    assert built() != first


def test_the_key_follows_flags_and_architecture(monkeypatch):
    paths = {built(), built(arch="sm_80")}
    monkeypatch.setattr(build, "FLAGS", (*build.FLAGS, "-lineinfo"))
    assert len(paths | {built()}) == 3


def test_a_failure_gives_its_reason_and_is_not_cached(home):
    (home / "broken").touch()
    assert built().startswith("cutlass_gemm does not compile: x.cu(3): error: no such type; see ")
    assert {path.suffix for path in (home / "cache/cuda").glob("*")} <= {".lock", ".log"}
    (home / "broken").unlink()
    assert built().is_file()


@pytest.mark.parametrize("name", ["nvcc", "ncu", "nsys"])
def test_every_tool_is_found_in_one_order_with_the_users_settings_first(home, monkeypatch, name):
    variables = {f"TRACEGEN_{name.upper()}": f"a/bin/{name}", "CUDA_HOME": "b", "CUDA_PATH": "c", "PATH": "d/bin"}
    programs = [home / folder / "bin" / name for folder in ("a", "b", "c", "d", "wheel/cu13")]
    for program in programs:
        program.parent.mkdir(parents=True)
        program.touch(0o755)
    for variable, value in variables.items():
        monkeypatch.setenv(variable, str(home / value))
    monkeypatch.setattr(nvidia, "_package_folders", lambda _: [home / "wheel"])
    found = []
    for variable in variables:
        found.append(nvidia.find_program(name))
        monkeypatch.setenv(variable, "")
    assert [*found, nvidia.find_program(name)] == programs


def test_missing_tools_are_named(home, monkeypatch):
    assert nvidia.find_program("nvcc") == home / "bin/nvcc"
    monkeypatch.setenv("CUTLASS_PATH", str(home / "nothing"))
    assert "headers were not found" in built() and "CUTLASS_PATH" in built()
    assert built("gather").is_file()
    monkeypatch.setattr(nvidia, "find_program", lambda _: None)
    assert "nvcc is not installed" in built("gather")


def test_a_compiler_that_does_not_suit_the_gpu_or_the_driver_is_never_started(home):
    assert "nvcc 13.0 does not know sm_70; set CUDA_HOME to an older" in built("gather", "sm_70")
    assert "nvcc 13.0 does not know sm_121; set CUDA_HOME to a newer" in built("gather", "sm_121")
    with build.compiling(["gather"], "sm_80", (12, 4)) as builds:
        assert "supports CUDA 12.4; set CUDA_HOME to a CUDA 12 toolkit" in builds["gather"].result()
    (home / "version").write_text("release 12.2, V12.2.140")
    assert "needs nvcc 12.3 or later, not nvcc 12.2" in built("cutlass_grouped_gemm")
    assert obstacle("cutlass_sparse_gemm", "sm_90a", (12, 0)) is None
    assert not (home / "calls").exists()


def test_libraries_built_ahead_need_no_compiler_until_their_source_changes(home, monkeypatch):
    name = built().name
    build.export_libraries({"cutlass_gemm": built()}, "sm_90a", home / "ahead")
    monkeypatch.setattr(nvidia, "find_program", lambda _: None)
    monkeypatch.setenv("TRACEGEN_LIBRARIES", str(home / "ahead"))
    assert built() == home / "ahead" / name
    assert "nvcc is not installed" in built(arch="sm_80")
    (home / "src/plan.cuh").write_text("// changed")
    assert "nvcc is not installed" in built()
    monkeypatch.setenv("TRACEGEN_LIBRARIES", str(home))
    with pytest.raises(InputError, match="TRACEGEN_LIBRARIES"):
        built()


def supplied(home, deadline, release_after=None):
    """The order in which a backend gets the workloads, while nvcc is held back."""
    order = []

    class Taking(Backend):
        def record(self, workload):
            order.append(workload.variant)
            if workload.variant == release_after:
                (home / "held").unlink()
                assert built("gather").is_file()
                time.sleep(0.5)
            if workload.variant == "last":
                self.deadline = deadline

    (home / "held").touch()
    workloads = [Workload("m", "cuda", "g", print, libraries=("gather",))]
    workloads += [Workload("m", name, "g", print) for name in ("a", "b", "c", "last")]
    list(WorkloadQueue(workloads, print).feed(Taking({}, 1, math.inf, None, "all"), (9, 0)))
    return order


def test_a_workload_that_waited_for_its_library_goes_first_once_that_is_built(home):
    assert supplied(home, math.inf, release_after="b") == ["a", "b", "cuda", "c", "last"]


def test_a_capture_that_compiles_nothing_fails_unless_the_gpu_is_the_reason(home, tracegen, monkeypatch):
    monkeypatch.setattr(Backend, "devices", classmethod(lambda _: [{}]))
    monkeypatch.setattr(Backend, "open_gpu", lambda _: (8, 0))
    monkeypatch.setenv("CUTLASS_PATH", str(home / "nothing"))
    assert "21 skipped: wgmma needs sm_90a, not sm_80" in tracegen("capture", "kernel=wgmma", "backend=launch").out
    printed = tracegen("capture", "kernel=cutlass_gemm", "backend=launch", "only=m4096_rN", status=1).out
    assert "pip install nvidia-cutlass" in printed


def test_the_deadline_ends_the_compiler(home):
    assert supplied(home, 0) == ["a", "b", "c", "last"]
    assert {path.suffix for path in (home / "cache/cuda").glob("*")} <= {".lock", ".log"}


def test_processes_wait_for_each_other_and_need_no_torch(home):
    (home / "slow").touch()
    code = (
        "import sys; from tracegen.workloads.cuda.build import build_libraries; "
        "assert build_libraries(['gather'], 'sm_80')['gather'].is_file() and 'torch' not in sys.modules"
    )
    children = [subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parents[2]) for _ in range(3)]
    assert [child.wait() for child in children] == [0, 0, 0]
    assert len(calls(home)) == 1


def test_the_command(tracegen, home):
    printed = tracegen("build", "arch=sm_80").out
    assert "cutlass_gemm-sm_80-" in printed and "skipped: needs sm_90a" in printed
    assert "needs sm_90a" in tracegen("build", "arch=sm_80", "libraries=[wgmma]", status=2).err
    assert "not a CUDA library" in tracegen("build", "libraries=[gemm]", status=2).err
    assert "not a target" in tracegen("build", "arch=h100", status=2).err
    (home / "broken").touch()
    assert "does not compile" in tracegen("build", status=2).err
