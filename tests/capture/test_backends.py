import json
import os
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pynvml
import pytest
import torch
from builders import recording

from tracegen.capture import backends, device, passes
from tracegen.capture.join import Mismatch, join
from tracegen.labels.demangling import function_name
from tracegen.readers.profile import read_profile
from tracegen.workloads.base import Program, Workload


def test_each_visible_gpu_gets_one_worker(monkeypatch):
    monkeypatch.setattr(backends, "require_gpu", lambda: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,MIG-abc")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in backends.Launch.devices()] == ["3", "MIG-abc"]


def test_inputs_checks_and_warm_up_stay_out_of_the_profile(tmp_path, monkeypatch):
    def build(where):
        x = torch.randn(8, device=where)
        return Program(x.sigmoid, check=lambda: checked.append(x.tanh()))

    checked = []
    monkeypatch.setattr(passes, "GPU", torch.device("cpu"))
    program = passes.prepare(Workload("m", "v", "g", build), check=True)
    iterations = passes.profile_iterations(program, tmp_path / "p.json", 2, 0)
    events = json.loads((tmp_path / "p.json").read_text())["traceEvents"]
    ran = [e["name"] for e in events if e.get("cat") == "cpu_op" and e["name"] != "aten::neg"]
    assert ran == ["aten::neg_"] * 2 + ["aten::sigmoid"] * iterations + ["aten::neg_"]
    assert len(checked) == 1


@pytest.mark.parametrize(
    ("name", "bare"),
    [
        ("void at::native::(anonymous namespace)::cunn_SoftMax<8, float, f<(int)1>>(float*, int)", "cunn_SoftMax"),
        ("void native::<unnamed>::cunn_SoftMax<(int)8, float>(T1 *, int)", "cunn_SoftMax"),
        ("std::enable_if<!(false), void>::type internal::gemvx::kernel<int, true>(Params<a, b>)", "kernel"),
        ("void k<f(T&)::{lambda()#1}::operator()() const::{lambda(float)#1}>(int)", "k"),
        ("_ZN7cutlass13device_kernelINS_4gemm6kernelEEEvNT_6ParamsE", "device_kernel"),
        ("_Z10vector_addPKfS0_Pfl", "vector_add"),
        ("sm90_xmma_gemm_f16f16", "sm90_xmma_gemm_f16f16"),
    ],
)
def test_both_demanglers_give_one_name(name, bare):
    assert function_name(name) == bare


def test_every_real_kernel_name_reduces_to_an_identifier(shared):
    for name in ("kineto/a100_training.json.gz", "kineto/h100_qwen.json.gz", "ncu/raw_page.csv"):
        assert all(function_name(kernel).isidentifier() for kernel in read_profile(shared / "profiles" / name).names)


def test_the_join_follows_the_order_of_queueing_and_never_guesses():
    counters = recording([(0, 1), (1, 2)], metrics={"m": np.array([10.0, 20.0])})
    overtaken = replace(counters.take([1, 0, 0, 1]), correlation=np.array([6, 5, 7, 8]), metrics={})
    overtaken = overtaken.with_provenance(details={"iterations": 2})
    assert join(overtaken, counters).metrics["m"].tolist() == [20, 10, 10, 20]
    with pytest.raises(Mismatch, match="grid"):
        join(overtaken, replace(counters, shape=counters.shape * 2))
    with pytest.raises(Mismatch, match="ncu saw 1"):
        join(overtaken, counters.take([0]))


def test_nvml_answers_become_state_and_flags(monkeypatch):
    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    pids, reasons = [os.getpid()], [pynvml.nvmlClocksEventReasonGpuIdle]
    for name, answer in {
        "nvmlInit": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "580.1",
        "nvmlDeviceGetHandleByUUID": {"GPU-1": "handle"}.get,
        "nvmlDeviceGetName": lambda _: "H100",
        "nvmlDeviceGetClockInfo": lambda *_: 1980,
        "nvmlDeviceGetEnforcedPowerLimit": unsupported,
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda _: reasons[-1],
        "nvmlDeviceGetComputeRunningProcesses": lambda _: [SimpleNamespace(pid=pid) for pid in pids],
    }.items():
        monkeypatch.setattr(pynvml, name, answer)
    calm = device.snapshot("GPU-1")
    assert (calm["driver"], calm["sm_clock_mhz"], calm["power_limit_w"]) == ("580.1", 1980, None)
    pids[0] = 1  # as a container sees it
    assert device.over(calm, device.snapshot("GPU-1"))[1] == ()
    pids.append(2)
    reasons.append(pynvml.nvmlClocksEventReasonSwPowerCap)
    state, flags = device.over(device.snapshot("GPU-1"), calm)
    assert (flags, state["throttle_reasons"]) == (("throttled", "shared_gpu"), ["power cap"])
