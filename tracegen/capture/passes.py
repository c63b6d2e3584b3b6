"""The code that runs on the GPU, inside a worker: one pass for the timeline, one for the counters."""

import gc
import time
from dataclasses import replace
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

from tracegen.capture import device as nvml
from tracegen.capture.iterations import iterations_for
from tracegen.errors import InputError
from tracegen.readers.profile import read_profile
from tracegen.traces.recording import Recording
from tracegen.workloads.base import LAUNCHES_NOTHING, Program, Skip, Workload

GPU = torch.device("cuda")
_WARM_UP = 2


def capability() -> tuple[int, int]:
    return torch.cuda.get_device_capability()


def timeline(workload: Workload, raw: Path) -> Recording:
    """Time every iteration. The profile stays at `raw`."""
    program = prepare(workload, GPU, check=True)
    uuid = f"GPU-{torch.cuda.get_device_properties().uuid}"
    before = nvml.snapshot(uuid)
    iterations = profile_iterations(program, GPU, raw)
    device, flags = nvml.over(before, nvml.snapshot(uuid))
    try:
        recording = read_profile(raw)
    except InputError as error:
        if "no kernels" in str(error):
            raise Skip(LAUNCHES_NOTHING) from None
        raise
    details = {**workload.details, "iterations": iterations, "torch": str(torch.__version__)}
    return replace(recording, declared=workload.declared).with_provenance(
        backend="launch",
        group=workload.group,
        device={"name": torch.cuda.get_device_name(), "capability": capability(), **device},
        flags=flags,
        details=details,
    )


def counters(workload: Workload, tag: str) -> None:
    """Show ncu one warmed-up iteration, inside an NVTX range named `tag`."""
    program = prepare(workload, GPU, check=False)
    with torch.cuda.profiler.profile(), torch.cuda.nvtx.range(tag):
        program.run()
        torch.cuda.synchronize()


def prepare(workload: Workload, device: torch.device, *, check: bool) -> Program:
    """Make the inputs, check the result and warm up, all before any profiler starts."""
    gc.collect(1)
    torch.backends.cudnn.benchmark = False  # or the two passes may pick different kernels
    torch.manual_seed(0)
    program = workload.build(device)
    if check and program.check:
        program.check()
    for _ in range(_WARM_UP):
        program.run()
    _wait(device)
    return program


def profile_iterations(program: Program, device: torch.device, raw: Path) -> int:
    """Write a PyTorch profile of the iterations alone, and return how many they were."""
    started = time.perf_counter_ns()
    program.run()
    _wait(device)
    iterations = iterations_for(time.perf_counter_ns() - started)
    activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if device.type == "cuda" else [])]
    with profile(activities=activities, record_shapes=True) as profiler:
        for _ in range(iterations):
            program.run()
        _wait(device)
    profiler.export_chrome_trace(str(raw))
    return iterations


def _wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()
