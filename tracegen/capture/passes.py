"""The code that runs on the GPU, inside a worker: one pass for the timeline, one for the counters."""

import gc
import time
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from tracegen.capture import device as nvml
from tracegen.capture.join import link_tag
from tracegen.capture.lost_kernels import RANGE, whole_iterations
from tracegen.capture.worker import LostKernels
from tracegen.readers.profile import read_profile
from tracegen.readers.source import NoKernels
from tracegen.traces.recording import TIMELINE_ONLY, Recording
from tracegen.workloads.base import LAUNCHES_NOTHING, Program, Skip, Workload, iterations_for

GPU = torch.device("cuda")
_WARM_UP = 2
_SPARE_KERNELS = 32
"""The lead-in (throwaway kernels at a profile's start) is this many more than the previous profile lost."""
_LONGEST_LEAD_IN = 1024
"""A worker that needs a longer lead-in is restarted, which is cheaper than launching so many for every workload."""
_MARGIN_S, _WIDEST_MARGIN_S = 0.003, 0.05
_TRIES = 3


@dataclass
class _Padding:
    """The padding of this process's next profile against lost kernels: throwaway kernels first, and pauses."""

    lead_in: int = _SPARE_KERNELS
    margin_s: float = _MARGIN_S


_padding = _Padding()


def first_kernel() -> tuple[int, int]:
    """Run one kernel on this worker's GPU, and return its compute capability as (major, minor)."""
    torch.ones(8, device=GPU)
    _wait()
    return torch.cuda.get_device_capability()


def setup() -> tuple[str, str]:
    """Return the GPU's name and PyTorch's version. A stored timeline gets counters only if both still match."""
    return torch.cuda.get_device_name(), str(torch.__version__)


def timeline(workload: Workload, raw: Path) -> Recording:
    """Run a workload under the PyTorch profiler, and return a Recording of all its iterations, without counters.

    The profile is left at `raw`. Raises `LostKernels` if this process cannot record every kernel, and `Skip` if the
    workload launches none.
    """
    program = prepare(workload, check=True)
    uuid = f"GPU-{torch.cuda.get_device_properties().uuid}"
    before = nvml.snapshot(uuid)
    recording = _whole_timeline(program, raw)
    device, flags = nvml.over(before, nvml.snapshot(uuid))
    if not len(recording):
        raise Skip(LAUNCHES_NOTHING)
    name, version = setup()
    details = {**workload.details, **recording.provenance.details, "torch": version}
    if program.links:
        details["link_repeats"] = [times for _, times in program.links]
    return replace(recording, declared=workload.declared).with_provenance(
        backend=TIMELINE_ONLY,
        group=workload.group,
        device={**device, "name": name, "capability": torch.cuda.get_device_capability()},
        flags=flags,
        details=details,
    )


def _whole_timeline(program: Program, raw: Path) -> Recording:
    """Profile until no kernel of the iterations is lost, each time with a longer lead-in and wider margins."""
    reason = f"this process loses over {_LONGEST_LEAD_IN - _SPARE_KERNELS} kernels of each profile"
    for _ in range(_TRIES):
        if (lead_in := _padding.lead_in) > _LONGEST_LEAD_IN:
            break
        iterations = profile_iterations(program, raw, lead_in, _padding.margin_s)
        try:
            recording, seen = whole_iterations(read_profile(raw), iterations)
        except NoKernels:  # not even the throwaway ones, so this says nothing about the workload
            reason = "the profiler recorded no kernel at all"
        except LostKernels as error:
            reason = str(error)
        else:
            _padding.lead_in = max(lead_in - seen, 0) + _SPARE_KERNELS
            _padding.margin_s = max(0.9 * _padding.margin_s, _MARGIN_S)
            return recording.with_provenance(details={"iterations": iterations, "lead_in": lead_in})
        _padding.lead_in, _padding.margin_s = 4 * lead_in, min(4 * _padding.margin_s, _WIDEST_MARGIN_S)
    raise LostKernels(reason)


def counters(workload: Workload, tag: str) -> None:
    """Run one warmed-up iteration for ncu to profile, inside an NVTX range named `tag`.

    For a chain (see `Program.links`), each call runs once instead, in a range of its own. Backward passes run
    on this thread and not on autograd's, since before ncu 2024.4 a range holds only its own thread's launches.
    """
    with torch.autograd.set_multithreading_enabled(False):
        program = prepare(workload, check=False)
        parts = {link_tag(tag, i): run for i, (run, _) in enumerate(program.links)}
        for run in parts.values():  # a link of a second stream has not run on this one yet
            run()
        with torch.cuda.profiler.profile():
            for name, run in (parts or {tag: program.run}).items():
                with torch.cuda.nvtx.range(name):
                    run()
                    _wait()


def prepare(workload: Workload, *, check: bool) -> Program:
    """Make the inputs, check the result and warm up, all before any profiler starts."""
    gc.collect(1)
    torch.backends.cudnn.benchmark = False  # or the two passes may pick different kernels
    torch.manual_seed(0)
    program = workload.program(GPU)
    if check and program.check:
        program.check()
    for _ in range(_WARM_UP):
        program.run()
    _wait()
    return program


def profile_iterations(program: Program, raw: Path, lead_in: int, margin_s: float) -> int:
    """Write a PyTorch profile of the program's iterations to `raw`, and return how many iterations ran.

    `lead_in` throwaway kernels run before the iterations, and one after them. Pauses of `margin_s` surround both.
    `tracegen.capture.lost_kernels` says why.
    """
    started = time.perf_counter_ns()
    program.run()
    _wait()
    iterations = iterations_for(time.perf_counter_ns() - started)
    scrap = torch.empty(1, device=GPU)

    def throw_away(kernels: int) -> None:
        time.sleep(margin_s)
        for _ in range(kernels):
            scrap.neg_()
        _wait()
        time.sleep(margin_s)

    activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if GPU.type == "cuda" else [])]
    with profile(activities=activities, record_shapes=True) as profiler:
        throw_away(lead_in)
        with record_function(RANGE):
            for _ in range(iterations):
                program.run()
            _wait()
        throw_away(1)
    profiler.export_chrome_trace(str(raw))
    return iterations


def _wait() -> None:
    if GPU.type == "cuda":
        torch.cuda.synchronize()
