"""The real compiler on the real sources. None of this needs a GPU."""

import contextlib
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tracegen.system.errors import InputError
from tracegen.system.nvidia import find_program, require_cutlass
from tracegen.workloads.cuda.build import LIBRARIES, build_libraries
from tracegen.workloads.cuda.native import Plan, load

pytestmark = pytest.mark.slow

INSTRUCTIONS = {
    ("cutlass_gemm", "sm_90a"): ["HGMMA", "UTMALDG"],
    ("cutlass_gemm", "sm_80"): ["HMMA", "LDGSTS"],
    ("cutlass_gemm", "sm_120"): ["HMMA", "LDGSTS"],
    ("cutlass_ws_overlap", "sm_90a"): ["HGMMA", "UTMALDG", "Pingpong"],
    ("cutlass_fp8_gemm", "sm_90a"): ["QGMMA", "E4M3", "UTMALDG"],  # HGMMA's counterpart for fp8
    ("cutlass_sparse_gemm", "sm_90a"): ["HGMMA.SP", "UTMALDG"],
    ("cutlass_grouped_gemm", "sm_90a"): ["HGMMA", "UTMALDG"],
    ("cutlass_fmha", "sm_90a"): ["HGMMA", "UTMALDG", "MUFU.EX2", "CausalFusion"],
    ("wgmma", "sm_90a"): ["HGMMA"],
    ("scatter", "sm_90a"): ["REDG.E.ADD.F32"],
    ("reduction", "sm_90a"): ["SHFL"],
}
TARGETS = [*((name, "sm_90a") for name in LIBRARIES), ("cutlass_gemm", "sm_80"), ("cutlass_gemm", "sm_120")]


@pytest.fixture(scope="module")
def tools():
    found = {name: find_program(name) for name in ("nvcc", "cuobjdump", "nvdisasm")} | {"CUTLASS": None}
    with contextlib.suppress(InputError):
        found["CUTLASS"] = require_cutlass()
    if missing := [name for name, path in found.items() if not path]:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"no {', '.join(missing)}; install nvidia-cutlass and .ci/cuda-requirements.txt")
    return found


@pytest.fixture(scope="module")
def built(tools):
    architectures = {arch: [name for name, its in TARGETS if its == arch] for _, arch in TARGETS}
    return {arch: build_libraries(names, arch) for arch, names in architectures.items()}


@pytest.mark.parametrize(("name", "arch"), TARGETS)
def test_it_compiles_and_exports_the_interface(built, name, arch):
    path = built[arch][name]
    assert isinstance(path, Path), path
    library = load(path)  # looks up all three functions
    library.tracegen_destroy(None)


@pytest.mark.parametrize(("name", "arch"), INSTRUCTIONS)
def test_it_holds_the_instructions_that_it_is_about(tools, built, name, arch):
    environment = os.environ | {"NVDISASM_PATH": str(tools["nvdisasm"].parent)}
    sass = subprocess.check_output([tools["cuobjdump"], "-sass", built[arch][name]], text=True, env=environment)
    assert [word for word in INSTRUCTIONS[name, arch] if word not in sass] == []


def test_a_cuda_error_becomes_an_exception(built, monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=0))
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    absent = SimpleNamespace(device=torch.device("cuda", 100), is_contiguous=lambda: True, data_ptr=lambda: 0)
    with pytest.raises(RuntimeError, match=r"driver|device"):
        Plan(load(built["sm_90a"]["vector_add"]), [absent] * 3, [1024, 128])
