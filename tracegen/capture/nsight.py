"""The `nsight` backend: a timeline pass, a counter pass under ncu, and their join.

ncu takes seconds to start, and its report is read once it has ended, so the counter pass takes workloads in batches.
"""

import itertools
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from tracegen.capture import device, ncu, passes
from tracegen.capture.backends import PROBE, Backend, NoTimelines, Outcome, OutOfTime
from tracegen.capture.join import Mismatch, join, launches_to_profile, one_iteration
from tracegen.capture.launch_cost import CostPerLaunch
from tracegen.capture.worker import Failed, TimedOut, Worker
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.traces.channels import sets_of
from tracegen.traces.recording import Recording
from tracegen.traces.recording_file import write_recording
from tracegen.workloads.base import Skip, Workload

_NCU_S = 300
"""The longest that ncu may take to start, to end or to export a report."""
_EXIT_S = 30
_REPORTS_WITH_FAILURES = 2
_MOST_REFUSALS_IN_A_ROW = 3
"""Once counters have worked, ncu's refusal to collect them may be temporary, as when another tool held them briefly."""
_PROBE_TAG = "tracegen_probe"


@dataclass(frozen=True)
class _Timed:
    """A workload that has its timeline and waits for its counters."""

    workload: Workload
    recording: Recording
    raw: Path
    """Its PyTorch profile. The file does not exist if the timeline came from the corpus."""
    tag: str
    launches: int
    retried: bool = False


@dataclass
class _Run:
    """What one ncu process did."""

    counted: list[_Timed] = field(default_factory=list)
    problems: list[Outcome] = field(default_factory=list)
    clean: bool = True
    """Whether it ended by itself, so that its report is complete."""
    log: str = ""
    launches: int = 0
    closing_since: float = 0

    def may_have_lost(self, timed: _Timed) -> bool:
        """Whether the workload's counters may have been lost because ncu was killed, so that a retry could help."""
        return not self.clean and (bool(self.problems) or not timed.retried)


class Nsight(Backend):
    """Measures timelines with the PyTorch profiler, and adds hardware counters from Nsight Compute to them."""

    name = "nsight"
    adds_counters = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.cost = CostPerLaunch()
        self._profiled: Worker | None = None
        self._metrics: list[str] = []
        self._numbers = itertools.count()
        self._reports_kept = self._refusals = 0
        self._has_counted = self._told_of_other_setup = False

    @classmethod
    def devices(cls) -> list[dict[str, str]]:
        """Return a worker's environment variables for each GPU. Raises `InputError` without a GPU or without ncu."""
        devices = super().devices()
        ncu.require_ncu()
        return devices

    def open_gpu(self) -> tuple[int, int] | None:
        """As `Backend.open_gpu`. Raises `NoCounters` if ncu does not know this GPU."""
        if capability := super().open_gpu():
            self._metrics = ncu.require_ncu().metrics(capability)
        return capability

    def capture(self, workloads: Iterable[Workload]) -> Iterator[Outcome]:
        """Time a batch of workloads, collect their counters under ncu, yield their outcomes, and repeat.

        If a workload's counters do not fit in the time left, it yields no outcome, but its timeline is still stored.
        """
        remaining, more = iter(workloads), True
        while more:
            batch: list[_Timed] = []
            more = yield from self._fill(batch, remaining)
            yield from self._count_all(batch)
            for raw in self.scratch.glob("timeline_*.json"):
                raw.unlink()
        if self.no_timelines:
            raise self.no_timelines

    def kill(self) -> None:
        """Kill the timeline worker and the one under ncu, which gets a moment to write its report."""
        super().kill()
        if self._profiled:
            self._profiled.stop()

    def _left(self) -> float:
        return self.deadline - time.monotonic()

    def _fill(self, batch: list[_Timed], remaining: Iterator[Workload]) -> Generator[Outcome, None, bool]:
        """Time workloads until the batch is full. Returns whether more may follow."""
        cost, launches = self.cost, 0
        most = cost.batch_launches(self._left())
        while not batch or (launches < most and cost.needs_s(launches + 1) <= self._left()):
            if self._left() <= 0 or (workload := next(remaining, None)) is None:
                return False
            number = next(self._numbers)
            raw = self.scratch / f"timeline_{number}.json"
            try:
                result = self._stored_or_new(workload, raw, cost.needs_s(launches) if batch else 0)
            except OutOfTime:  # the remaining time is needed for this batch's counters
                return bool(batch)
            except NoTimelines:  # those with a stored timeline still get their counters
                continue
            if not isinstance(result, Recording):
                yield self.outcome(workload, result, raw)
            elif cost.needs_s(launches + (count := launches_to_profile(result))) <= self._left():
                batch.append(_Timed(workload, result, raw, f"tracegen_{number}", count))
                launches += count
                continue
            raw.unlink(missing_ok=True)
        return True

    def _stored_or_new(self, workload: Workload, raw: Path, spare_s: float) -> Recording | Skip | Failed:
        if (stored := self.writer.stored_timeline(workload)) is not None:
            if (stored.provenance.device.get("name"), stored.provenance.details.get("torch")) == self._setup:
                return stored
            if not self._told_of_other_setup:
                self._told_of_other_setup = True
                notice(
                    f"Timelines such as {workload.name} come from another GPU or PyTorch. Each is timed again, "
                    "and is replaced once it has counters."
                )
        result = self.timeline(workload, raw, spare_s)
        if isinstance(result, Recording):
            self.writer.store_timeline(workload, result)
        return result

    @cached_property
    def _setup(self) -> object:
        return self.attempt(self.worker, passes.setup)

    def _count_all(self, batch: list[_Timed]) -> Iterator[Outcome]:
        while batch := [timed for timed in batch if self.cost.needs_s(timed.launches) <= self._left()]:
            try:
                batch = yield from self._count(batch)
                self._refusals = 0
            except ncu.NoCounters as refusal:
                self._refusals += 1
                if not self._has_counted or self._refusals >= _MOST_REFUSALS_IN_A_ROW:
                    raise
                notice(f"Starting ncu again, since {refusal}.")
            self.writer.end_batch()

    def _count(self, batch: list[_Timed]) -> Generator[Outcome, None, list[_Timed]]:
        """Collect counters in one ncu process, and yield the outcomes. Returns the workloads that need another run."""
        report = self.scratch / "counters.ncu-rep"
        report.unlink(missing_ok=True)
        run = self._profile(batch, report)
        counters: Recording | InputError = InputError("no workload ran")
        try:
            if run.counted:  # uses the worker's deadline, since Ctrl-C moves only the backend's
                counters = ncu.read_report(report, min(self.worker.deadline - time.monotonic(), _NCU_S))
        except InputError as error:
            counters = error
        unjoined = []
        for timed in run.counted:
            if isinstance(result := self._join(timed, counters), Recording):
                self._has_counted = True
                yield Outcome(timed.workload, result)
            else:
                unjoined.append((timed, Failed(result, run.log)))

        joined = len(run.counted) - len(unjoined)
        yield from run.problems
        if self._left() <= 0:
            if unjoined:
                notice(f"The budget ended before {len(unjoined)} workloads got their counters: {unjoined[0][1]}.")
            unjoined = []
        elif refusal := ncu.explain(run.log):
            batch[:0] = [timed for timed, _ in unjoined]
            raise refusal
        failed = [(timed, failure) for timed, failure in unjoined if not run.may_have_lost(timed)]
        if failed and not self._has_counted and (fault := self._fault_of_probe(counters)):
            timed, failure = failed[0]  # only one is recorded as failed, so a rerun does not put the rest last
            yield Outcome(timed.workload, failure, self._evidence(timed, counters, report))
            raise ncu.unexplained(f"ncu ran, but not even one kernel got counters ({fault})", run.log)
        for timed, failure in failed:
            yield Outcome(timed.workload, failure, self._evidence(timed, counters, report))
        if run.counted:
            self.cost.closings.append((run.launches, time.monotonic() - run.closing_since))
            notice(
                f"Collected counters for {joined} workloads. Profiling takes {self.cost.launch_s:.2f} s per launch, "
                f"and ncu takes {self.cost.start_s:.0f} s to start."
            )
        return [replace(timed, retried=True) for timed, _ in unjoined if run.may_have_lost(timed)] + batch

    def _fault_of_probe(self, counters: Recording | InputError) -> str | None:
        """Return why the probe's timeline and counters do not join, or None. If they do not, no workload's will."""
        raw = self.scratch / "timeline_probe.json"
        if not isinstance(timeline := self.attempt(self.worker, passes.timeline, PROBE, raw), Recording):
            return None
        joined = self._join(_Timed(PROBE, timeline, raw, _PROBE_TAG, 1), counters)
        return joined if isinstance(joined, str) else None

    def _profile(self, batch: list[_Timed], report: Path) -> _Run:
        """Start ncu, and run workloads from the front of `batch` under it until none is left or the process dies."""
        if not device.allows_two_processes():
            self.worker.finish(_EXIT_S)  # frees the GPU for ncu; the next timeline starts a new worker
        command = ncu.require_ncu().command(self._metrics, report, cache_control=self.cache_control)
        self._profiled = worker = Worker({**self.environment, "LC_ALL": "C"}, command, self.deadline)
        run, cost = _Run(), self.cost
        with closing(worker):
            if not self._start(worker):
                batch.clear()
            while batch and worker.running:
                timed, started = batch.pop(0), time.monotonic()
                limit = cost.timeout_s(timed.launches, self.timeout_s)
                end = self.deadline - cost.closing_s(run.launches + timed.launches)
                if started + timed.launches * cost.launch_s > end:
                    continue
                try:
                    worker.call(limit, passes.counters, timed.workload, timed.tag, end=end)
                except (Skip, Failed) as problem:
                    if not (isinstance(problem, TimedOut) and time.monotonic() >= end):
                        run.problems.append(Outcome(timed.workload, problem))
                else:
                    run.counted.append(timed)
                    run.launches += timed.launches
                    cost.launches += timed.launches
                    cost.seconds += time.monotonic() - started
            run.closing_since = time.monotonic()
            run.clean = worker.running and worker.finish(min(self._left() / 2, _NCU_S)) >= 0
            run.log = worker.log()
        return run

    def _start(self, worker: Worker) -> bool:
        """Profile the probe, which keeps ncu's start out of the time per launch.

        False if the time ends first. Raises `NoCounters` if it fails.
        """
        started, end = time.monotonic(), self.deadline - self.cost.closing_s(0)
        try:
            worker.call(_NCU_S, passes.counters, PROBE, _PROBE_TAG, end=end)
            refusal = ncu.explain(worker.log())
        except (Skip, Failed, InputError) as problem:
            if time.monotonic() >= min(end, self.deadline):  # Ctrl-C moves the deadline
                return False
            log = worker.log()
            refusal = ncu.explain(log) or ncu.unexplained(f"ncu cannot profile a first kernel ({problem})", log)
        if refusal:
            raise refusal
        self.cost.start_s = time.monotonic() - started
        return True

    def _join(self, timed: _Timed, counters: Recording | InputError) -> Recording | str:
        """The timeline with its counters, or why they do not fit."""
        if isinstance(counters, InputError):
            return f"ncu gave no counters: {counters}"
        try:
            joined = join(timed.recording, one_iteration(counters, timed.tag, timed.recording))
        except Mismatch as error:
            return f"the timeline and ncu's counters do not match: {error}"
        if "counters" not in sets_of(joined):
            return "ncu saw its launches, but collected none of the counters"
        return joined.with_provenance(details={**joined.provenance.details, "cache_control": self.cache_control})

    def _evidence(self, timed: _Timed, counters: Recording | InputError, report: Path) -> tuple[Path, ...]:
        raws = {"timeline.json": timed.raw}
        if self._reports_kept < _REPORTS_WITH_FAILURES:  # a report holds a whole batch, and is large
            self._reports_kept += 1
            raws["batch.ncu-rep"] = report
        files = list(self.packed(raws))
        if isinstance(counters, Recording) and len(profiled := one_iteration(counters, timed.tag, timed.recording)):
            files.append(self.scratch / "counters.npz")
            write_recording(files[-1], profiled)
        return tuple(files)
