"""The `nsight` backend: a timeline pass, a counter pass under ncu, and their join.

ncu writes its report when its program ends, so the counter pass takes workloads in batches.
"""

import gzip
import itertools
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tracegen.capture import ncu, passes
from tracegen.capture.backends import Backend, Outcome
from tracegen.capture.doctor import require_ncu
from tracegen.capture.join import Mismatch, join
from tracegen.capture.worker import Failed, Worker
from tracegen.errors import InputError
from tracegen.readers.profile import read_profile
from tracegen.traces.recording import Recording
from tracegen.traces.recording_file import write_recording
from tracegen.workloads.base import Skip, Workload

_FIRST_BATCH, _BATCH = 4, 128
"""A short first batch shows soon whether counters are allowed."""
_BATCH_LAUNCHES = 1500
_REPORT_S = 15
"""Kept back from the budget for ncu to write its report, and for reading it."""
_REPORTS_WITH_FAILURES = 2


@dataclass(frozen=True)
class _Timed:
    workload: Workload
    recording: Recording
    raw: Path
    tag: str


class Nsight(Backend):
    name = "nsight"

    def __init__(self, environment: Mapping[str, str], timeout_s: float, deadline: float) -> None:
        super().__init__(environment, timeout_s, deadline - _REPORT_S)
        self._profiled: Worker | None = None
        self._reports_kept = 0

    @classmethod
    def devices(cls) -> list[dict[str, str]]:
        devices = super().devices()
        require_ncu()
        return devices

    def capture(self, workloads: Iterable[Workload]) -> Iterator[Outcome]:
        supply = iter(workloads)
        for size in itertools.chain([_FIRST_BATCH], itertools.repeat(_BATCH)):
            # Counters take longer than timelines, so a batch's timelines get a quarter of the time left.
            left = self.deadline - time.monotonic()
            stop = time.monotonic() + left / 4
            batch: list[_Timed] = []
            taken = launches = 0
            while left > 0 and taken < size and launches < _BATCH_LAUNCHES and time.monotonic() < stop:
                if (workload := next(supply, None)) is None:
                    break
                taken += 1
                raw = self.scratch / f"timeline_{taken}.json"
                result = self.attempt(self.worker, passes.timeline, workload, raw)
                if isinstance(result, Recording):
                    batch.append(_Timed(workload, result, raw, f"tracegen_{taken}"))
                    launches += len(result) // result.provenance.details["iterations"]
                else:
                    yield Outcome(workload, result)
            if not taken:
                return
            while batch and time.monotonic() < self.deadline:
                yield from self._count(batch)

    def _count(self, batch: list[_Timed]) -> Iterator[Outcome]:
        """Run one ncu process, and take what it settled out of `batch`."""
        report = self.scratch / "counters.ncu-rep"
        report.unlink(missing_ok=True)
        metrics = ncu.metrics_for(tuple(batch[0].recording.provenance.device["capability"]))
        command = ncu.profile_command(require_ncu(), metrics, report)
        self._profiled = worker = Worker({**self.environment, "LC_ALL": "C"}, command)
        counted: list[_Timed] = []
        problems: list[Outcome] = []
        try:
            while batch and time.monotonic() < self.deadline:
                timed = batch.pop(0)
                try:
                    # Not cut short at the deadline: killing ncu would lose the whole batch.
                    limit = min(self.timeout_s, self.deadline + _REPORT_S / 2 - time.monotonic())
                    worker.call(limit, passes.counters, timed.workload, timed.tag)
                    counted.append(timed)
                except (Skip, Failed) as problem:
                    if time.monotonic() < self.deadline:
                        problems.append(Outcome(timed.workload, problem))
                    if not worker.running:
                        break
            died = not worker.running
            worker.finish(self.timeout_s)
        finally:
            log = worker.log()
            worker.close()
            if refusal := ncu.explain(log):
                raise InputError(refusal)
        yield from problems
        try:
            counters = read_profile(report)
        except InputError as error:
            if died:  # the workload that took the report with it is out, so the others get another go
                batch += counted
            else:
                yield from (Outcome(t.workload, Failed(f"ncu gave no counters: {error}", log)) for t in counted)
            return
        for timed in counted:
            yield self._join(timed, counters, report)

    def _join(self, timed: _Timed, counters: Recording, report: Path) -> Outcome:
        inside = np.array([timed.tag in context.ranges for context in counters.contexts])
        own = counters.take(np.flatnonzero(inside[counters.context_id]))
        try:
            return Outcome(timed.workload, join(timed.recording, own))
        except Mismatch as error:
            files = [self.scratch / "timeline.json.gz", self.scratch / "counters.npz"]
            files[0].write_bytes(gzip.compress(timed.raw.read_bytes(), 6))
            write_recording(files[1], own)
            if self._reports_kept < _REPORTS_WITH_FAILURES:  # a report holds a whole batch, and is large
                self._reports_kept += 1
                files.append(self.scratch / "batch.ncu-rep.gz")
                files[2].write_bytes(gzip.compress(report.read_bytes(), 6))
            return Outcome(timed.workload, Failed(f"the passes do not join: {error}"), tuple(files))

    def kill(self) -> None:
        super().kill()
        if self._profiled:
            self._profiled.kill()
