"""What the doctor and `capture` say on other people's machines, with replayed answers of NVML and PyTorch."""

import sys

import pynvml
import pytest
import torch

from tracegen.capture import device, doctor
from tracegen.system.nvidia import Compiler
from tracegen.workloads.cuda import build

CU130 = "13.0", ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CU126 = "12.6", ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]


@pytest.fixture
def machine(monkeypatch):
    def install(capability, driver, pytorch=CU130, mode=pynvml.NVML_COMPUTEMODE_DEFAULT):
        works = bool(pytorch[0]) and driver // 1000 >= int(float(pytorch[0]))
        for name, answer in {
            "nvmlInit": None,
            "nvmlSystemGetDriverVersion": "555.1",
            "nvmlSystemGetCudaDriverVersion": driver,
            "nvmlDeviceGetCount": 1,
            "nvmlDeviceGetHandleByIndex": "handle",
            "nvmlDeviceGetCudaComputeCapability": capability,
            "nvmlDeviceGetComputeMode": mode,
        }.items():
            monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer)
        for name, answer in {
            "is_available": works,
            "device_count": 1,
            "get_device_name": "Some GPU",
            "get_device_capability": capability,
            "get_arch_list": pytorch[1] * works,
        }.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        monkeypatch.setattr(torch.version, "cuda", pytorch[0])
        monkeypatch.setattr(doctor, "_ONE_KERNEL", ["true"])
        monkeypatch.setattr(doctor.ncu, "find_ncu", lambda: None)

    return install


@pytest.mark.parametrize(
    ("capability", "driver", "pytorch", "cause", "remedy"),
    [
        ((8, 0), 12040, CU130, "CUDA 13.0, and the driver supports only CUDA 12.4", "torch==2.13.0+cu126 --index-url"),
        ((12, 0), 12080, CU130, "the driver supports only CUDA 12.8", "torch==2.11.0+cu128"),
        ((7, 0), 13000, CU130, "no kernels for this GPU's compute capability, 7.0", "torch==2.13.0+cu126"),
        ((12, 0), 13000, CU126, "no kernels for this GPU's compute capability, 12.0", "torch==2.13.0+cu130"),
        ((8, 9), 12020, (None, []), "built without CUDA", "torch==2.13.0+cu126"),
        ((8, 0), 11080, CU130, "supports only CUDA 11.8", "update the driver to one for CUDA 12"),
    ],
)
def test_a_pytorch_that_does_not_suit_is_named_with_its_cure(
    machine, tracegen, tmp_path, capability, driver, pytorch, cause, remedy
):
    machine(capability, driver, pytorch)
    report = tracegen("doctor").out
    for printed in (report, tracegen("capture", "kernel=cutlass_gemm", status=2).err):
        assert cause in printed and remedy in printed
    assert "backend=launch: needs CUDA build of PyTorch" in report
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("capability", "ready"), [((7, 5), 4), ((8, 0), 5), ((8, 9), 5), ((9, 0), 11), ((10, 0), 5), ((12, 0), 5)]
)
def test_every_motif_is_ready_or_has_its_reason(machine, tracegen, monkeypatch, capability, ready):
    machine(capability, 13000)
    nvcc = Compiler("nvcc", (13, 0), "", [75, 80, 89, 90, 100, 120])
    monkeypatch.setattr(build, "require_nvcc", lambda _: nvcc)
    monkeypatch.setattr(build, "require_cutlass", lambda: "cutlass")
    lines = tracegen("doctor").out.splitlines()
    verdicts = [line.partition(": ")[2] for line in lines if line.startswith("kernel=")]
    assert "backend=launch: ready" in lines
    assert verdicts.count("ready") == ready
    assert sum(verdict.startswith("skipped; it needs sm_") for verdict in verdicts) == 11 - ready


def test_an_exclusive_gpu_is_ready_unless_another_process_holds_it(machine, tracegen, monkeypatch):
    machine((8, 0), 13000)
    assert device.allows_two_processes() and "take turns" not in tracegen("doctor").out
    machine((8, 0), 13000, mode=pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS)
    assert not device.allows_two_processes() and "take turns" in tracegen("doctor").out
    busy = "raise RuntimeError('CUDA error: CUDA-capable device(s) is/are busy or unavailable')"
    monkeypatch.setattr(doctor, "_ONE_KERNEL", [sys.executable, "-c", busy])
    printed = tracegen("doctor").out
    assert "busy or unavailable" in printed and "backend=launch: needs GPU" in printed


@pytest.mark.slow
def test_a_real_ncu_must_suit_the_driver_and_reach_it(each_ncu, machine, tracegen, monkeypatch):
    """The driver is replayed, so an ncu that suits it goes on to find that there is none."""
    if device.driver_version():
        pytest.skip("this machine has a driver")
    machine((8, 0), 12040, CU126)
    assert "install Nsight Compute 2025.2 or earlier" in tracegen("doctor").out
    monkeypatch.setattr(doctor.ncu, "find_ncu", lambda: each_ncu)
    is_too_new = doctor.ncu.Ncu(each_ncu).version >= "2025.3"
    assert ("needs a driver for CUDA 13" if is_too_new else "cannot connect to the CUDA") in tracegen("doctor").out
