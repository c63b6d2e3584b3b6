"""Backends turn workloads into Recordings. One instance drives one device, through its own workers."""

import contextlib
import gzip
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

import torch

from tracegen.capture import passes
from tracegen.capture.doctor import cannot_run_kernels, require_gpu
from tracegen.capture.ncu import CacheControl
from tracegen.capture.worker import Failed, LostKernels, TimedOut, Worker
from tracegen.simulation.estimate import estimate
from tracegen.system.errors import InputError
from tracegen.system.resources import usable_cores
from tracegen.traces.recording import Recording
from tracegen.workloads.base import Program, Skip, Workload

if TYPE_CHECKING:
    from tracegen.capture.writer import TraceWriter

T = TypeVar("T")

_MAX_CPU_WORKERS = 8
_PROFILE = "timeline.json"
_MOST_LOST_IN_A_ROW = 3
_OPENING_S = 120

PROBE = Workload("probe", "", "", lambda device: Program(torch.ones(8, device=device).neg_))
"""A workload of one tiny kernel. If even this fails, the machine is at fault and not a workload."""


@dataclass(frozen=True)
class Outcome:
    """What capturing one workload gave: its Recording, or the reason why it was skipped or failed."""

    workload: Workload
    result: Recording | Skip | Failed
    raw_files: tuple[Path, ...] = ()
    """Profiler output that helps to debug a failure. These temporary files last until the next outcome is asked for."""


class OutOfTime(Exception):
    """The sweep's time budget ran out. The workload that was running does not count as failed."""


class NoTimelines(InputError):
    """The PyTorch profiler does not work on this machine. Stored timelines can still get their counters."""


class NotCompiled(Skip):
    """The GPU could run the workload, but this machine cannot compile its CUDA library."""


@dataclass(eq=False)
class Backend:
    """Captures workloads on one device, in worker processes. A subclass may override `record` or `capture`."""

    environment: Mapping[str, str]
    """The variables that select the device."""
    timeout_s: float
    """The limit of one pass of one workload."""
    deadline: float
    """The `time.monotonic` value at which all work stops."""
    writer: "TraceWriter"
    cache_control: CacheControl

    name: ClassVar[str]
    source: ClassVar[Literal["measured", "simulated"]] = "measured"
    adds_counters: ClassVar[bool] = False
    """Whether it collects hardware counters, and so also takes workloads that have only a timeline stored."""

    def __post_init__(self) -> None:
        self.worker = Worker(self.environment, deadline=self.deadline)
        self._lost_in_a_row = 0
        self.no_timelines: NoTimelines | None = None
        self._scratch = tempfile.TemporaryDirectory(prefix="tracegen-")
        self.scratch = Path(self._scratch.name)

    @classmethod
    def devices(cls) -> list[dict[str, str]]:
        """Return a worker's environment variables for each device. Raises `InputError` if the backend cannot run."""
        require_gpu()
        count = torch.cuda.device_count()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",")[:count] if visible else map(str, range(count))
        return [{"CUDA_VISIBLE_DEVICES": name.strip(), "KINETO_LOG_LEVEL": "4"} for name in names]

    def open_gpu(self) -> tuple[int, int] | None:
        """Run a first kernel, and return the GPU's compute capability; None for a backend that uses no GPU.

        A sweep calls this before any workload. Raises `InputError` if the GPU runs no kernel.
        """
        try:
            return self.worker.call(max(self.timeout_s, _OPENING_S), passes.first_kernel)
        except (Skip, Failed) as problem:
            if time.monotonic() >= self.deadline:
                raise OutOfTime from None
            raise InputError(cannot_run_kernels(str(problem))) from None

    def capture(self, workloads: Iterable[Workload]) -> Iterator[Outcome]:
        """Record the workloads one after another, and yield the outcome of each."""
        for workload in workloads:
            yield self.outcome(workload, self.record(workload), self.scratch / _PROFILE)

    def record(self, workload: Workload) -> Recording | Skip | Failed:
        """Time one workload. Return its Recording, or the `Skip` or `Failed` that says why there is none."""
        return self.timeline(workload, self.scratch / _PROFILE)

    def attempt(
        self, worker: Worker, function: Callable[..., T], *arguments: Any, spare_s: float = 0
    ) -> T | Skip | Failed:
        """Call `function` in `worker` and return its result. A `Skip` or `Failed` is returned, not raised.

        If the profiler lost kernels, the call is tried once more in a new process. Raises `OutOfTime` if it is still
        running `spare_s` seconds before the deadline.
        """
        try:
            with contextlib.suppress(LostKernels):
                return worker.call(self.timeout_s, function, *arguments, end=self.deadline - spare_s)
            return worker.call(self.timeout_s, function, *arguments, end=self.deadline - spare_s)
        except (Skip, Failed) as problem:
            if isinstance(problem, TimedOut) and time.monotonic() >= self.deadline - spare_s:
                raise OutOfTime from None
            return problem

    def timeline(self, workload: Workload, raw: Path, spare_s: float = 0) -> Recording | Skip | Failed:
        """Time a workload under the PyTorch profiler, which writes its profile to `raw`. Returns as `attempt` does.

        Raises `NoTimelines` once the profiler has lost kernels of several workloads in a row, and of `PROBE` too.
        """
        if self._lost_in_a_row >= _MOST_LOST_IN_A_ROW and not self.no_timelines:
            if isinstance(lost := self.attempt(self.worker, passes.timeline, PROBE, raw, spare_s=spare_s), LostKernels):
                self.no_timelines = NoTimelines(
                    f"the PyTorch profiler does not work here, even in new processes ({lost}); stop any other "
                    "profiler around this command, and check that PyTorch's CUPTI suits the driver"
                )
            self._lost_in_a_row = 0
        if self.no_timelines:
            raise self.no_timelines.with_traceback(None)
        result = self.attempt(self.worker, passes.timeline, workload, raw, spare_s=spare_s)
        self._lost_in_a_row = self._lost_in_a_row + 1 if isinstance(result, LostKernels) else 0
        return result

    def outcome(self, workload: Workload, result: Recording | Skip | Failed, raw: Path) -> Outcome:
        """Wrap the result of a timeline pass. If it lost kernels, attach the profile at `raw` for debugging."""
        return Outcome(workload, result, self.packed({_PROFILE: raw} if isinstance(result, LostKernels) else {}))

    def packed(self, raws: Mapping[str, Path]) -> tuple[Path, ...]:
        """Gzip each file of `raws` that exists to `<its key>.gz` in the scratch folder, and return the new paths."""
        files = {self.scratch / f"{name}.gz": raw for name, raw in raws.items() if raw.exists()}
        for file, raw in files.items():
            file.write_bytes(gzip.compress(raw.read_bytes(), 6))
        return tuple(files)

    def kill(self) -> None:
        """Kill the worker processes at once. Another thread may call this to interrupt a capture."""
        self.worker.kill()

    def close(self) -> None:
        """End the worker, and delete the scratch folder."""
        self.worker.close()
        self._scratch.cleanup()


class Launch(Backend):
    """Measures when each kernel runs and its launch configuration, with the PyTorch profiler. Collects no counters."""

    name = "launch"


class Estimate(Backend):
    """Simulates timelines and counters on the CPU; see `tracegen.simulation`."""

    name = "estimate"
    source = "simulated"

    @classmethod
    def devices(cls) -> list[dict[str, str]]:
        """Return one single-threaded worker environment per CPU core, at most eight, with the GPUs hidden."""
        return [{"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}] * min(usable_cores(), _MAX_CPU_WORKERS)

    def open_gpu(self) -> None:
        """Return None, since no GPU is used. The sweep then compiles no CUDA library."""

    def record(self, workload: Workload) -> Recording | Skip | Failed:
        """Return the workload's simulated Recording, or why it was skipped or failed."""
        return self.attempt(self.worker, estimate, workload)
