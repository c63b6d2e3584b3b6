"""Backends turn workloads into Recordings. One instance drives one device, through its own workers."""

import contextlib
import gzip
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

import torch

from tracegen.capture import passes
from tracegen.capture.doctor import require_gpu
from tracegen.capture.ncu import CacheControl
from tracegen.capture.worker import Failed, LostKernels, TimedOut, Worker
from tracegen.errors import InputError
from tracegen.resources import usable_cores
from tracegen.simulation.estimate import estimate
from tracegen.traces.recording import Recording
from tracegen.workloads.base import Program, Skip, Workload

T = TypeVar("T")

_MAX_CPU_WORKERS = 8
_PROFILE = "timeline.json"
_MOST_LOST_IN_A_ROW = 3


def _one_kernel(device: torch.device) -> Program:
    return Program(torch.ones(8, device=device).neg_)


PROBE = Workload("probe", "", "", _one_kernel)
"""Where even this fails, the machine is at fault and not a workload."""


@dataclass(frozen=True)
class Outcome:
    workload: Workload
    result: Recording | Skip | Failed
    raw_files: tuple[Path, ...] = ()
    """Evidence for a failure. The files last until the next outcome is asked for."""


class OutOfTime(Exception):
    """The sweep's budget ended first, which is no fault of the workload."""


class NoTimelines(InputError):
    """The PyTorch profiler does not work on this machine. Stored timelines can still get their counters."""


class Ledger:
    """A backend's view of the corpus while it works. This one knows nothing and keeps nothing."""

    def timeline(self, workload: Workload) -> Recording | None:
        """A stored timeline that waits for its counters."""
        return None

    def keep_timeline(self, workload: Workload, recording: Recording) -> None:
        """Store a timeline before its counters are tried."""

    def end_batch(self) -> None:
        """All that a batch gave has been handed over."""


class Backend:
    name: ClassVar[str]
    source: ClassVar[Literal["measured", "simulated"]] = "measured"
    adds_counters: ClassVar[bool] = False
    """Whether a stored timeline without counters is still to be done."""
    ledger = Ledger()
    cache_control: CacheControl = "all"

    def __init__(self, environment: Mapping[str, str], timeout_s: float, deadline: float) -> None:
        self.environment, self.timeout_s, self.deadline = environment, timeout_s, deadline
        self.worker = Worker(environment, deadline=deadline)
        self._lost_in_a_row = 0
        self.no_timelines: NoTimelines | None = None
        self._scratch = tempfile.TemporaryDirectory(prefix="tracegen-")
        self.scratch = Path(self._scratch.name)

    @classmethod
    def devices(cls) -> list[dict[str, str]]:
        """The environment of a worker on each device. Refuses if the backend cannot run here."""
        require_gpu()
        count = torch.cuda.device_count()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",")[:count] if visible else map(str, range(count))
        return [{"CUDA_VISIBLE_DEVICES": name.strip(), "KINETO_LOG_LEVEL": "4"} for name in names]

    def capability(self) -> tuple[int, int] | None:
        """The GPU's compute capability; None for a backend that uses no GPU."""
        return self.worker.call(self.timeout_s, passes.capability)

    def capture(self, workloads: Iterable[Workload]) -> Iterator[Outcome]:
        for workload in workloads:
            yield self.outcome(workload, self.record(workload), self.scratch / _PROFILE)

    def record(self, workload: Workload) -> Recording | Skip | Failed:
        raise NotImplementedError

    def attempt(
        self, worker: Worker, function: Callable[..., T], *arguments: Any, spare_s: float = 0
    ) -> T | Skip | Failed:
        """Raises `OutOfTime` at `spare_s` before the deadline. Lost kernels earn a second try, in a new worker."""
        try:
            with contextlib.suppress(LostKernels):
                return worker.call(self.timeout_s, function, *arguments, end=self.deadline - spare_s)
            return worker.call(self.timeout_s, function, *arguments, end=self.deadline - spare_s)
        except (Skip, Failed) as problem:
            if isinstance(problem, TimedOut) and time.monotonic() >= self.deadline - spare_s:
                raise OutOfTime from None
            return problem

    def timeline(self, workload: Workload, raw: Path, spare_s: float = 0) -> Recording | Skip | Failed:
        """The timeline pass. Raises `NoTimelines` if several workloads have lost kernels, and the probe does too."""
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
        """Of a timeline pass. A profile that lost kernels is kept as evidence."""
        return Outcome(workload, result, self.packed({_PROFILE: raw} if isinstance(result, LostKernels) else {}))

    def packed(self, raws: Mapping[str, Path]) -> tuple[Path, ...]:
        """Gzipped copies of those files that exist, under the names given."""
        files = {self.scratch / f"{name}.gz": raw for name, raw in raws.items() if raw.exists()}
        for file, raw in files.items():
            file.write_bytes(gzip.compress(raw.read_bytes(), 6))
        return tuple(files)

    def kill(self) -> None:
        self.worker.kill()

    def close(self) -> None:
        self.worker.close()
        self._scratch.cleanup()


class Launch(Backend):
    name = "launch"

    def record(self, workload: Workload) -> Recording | Skip | Failed:
        return self.timeline(workload, self.scratch / _PROFILE)


class Estimate(Backend):
    name = "estimate"
    source = "simulated"

    @classmethod
    def devices(cls) -> list[dict[str, str]]:
        return [{"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}] * min(usable_cores(), _MAX_CPU_WORKERS)

    def capability(self) -> None:
        return None

    def record(self, workload: Workload) -> Recording | Skip | Failed:
        return self.attempt(self.worker, estimate, workload)
