"""Captures a list of workloads into a corpus, on all devices in parallel."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

from tracegen.capture import device
from tracegen.capture.backends import Backend, Estimate, Launch, NotCompiled, Outcome, OutOfTime
from tracegen.capture.ncu import CacheControl
from tracegen.capture.nsight import Nsight
from tracegen.capture.writer import Tally, TraceWriter
from tracegen.corpus.mending import mend
from tracegen.corpus.store import require_source
from tracegen.system.console import notice, progress_bar
from tracegen.system.errors import InputError
from tracegen.traces.recording import Recording
from tracegen.workloads.base import Skip, Workload
from tracegen.workloads.cuda.build import LIBRARIES, architecture, compiling

BACKENDS: dict[str, type[Backend]] = {backend.name: backend for backend in (Nsight, Launch, Estimate)}
_POLL_S = 0.1


def sweep(
    workloads: Sequence[Workload],
    root: Path,
    backend: type[Backend],
    *,
    budget_s: float | None = None,
    timeout_s: float = 120,
    recordings_only: bool = False,
    on_recording: Callable[[Workload, Recording], None] | None = None,
    cache_control: CacheControl = "all",
    on_batch: Callable[[], object] | None = None,
    tally: Tally | None = None,
) -> Tally:
    """Capture the workloads that the corpus at `root` lacks, and return a `Tally` of what happened.

    Workloads run in the order given, but those that failed before come last. `budget_s` limits the whole sweep.
    `timeout_s` limits each pass of one workload, and the counter pass gets extra time per launch. With
    `recordings_only`, Recordings are stored but no traces are made from them.

    `on_recording` is called for each captured workload. `on_batch` is called after each batch of counters, and every 30
    s while only timelines are captured; nothing is stored while it runs. Pass an empty `tally` to still have the counts
    if the sweep raises.
    """
    deadline = math.inf if budget_s is None else time.monotonic() + budget_s
    devices = backend.devices()
    require_source(root, backend.source)
    writer = TraceWriter(root, backend, recordings_only, on_recording, on_batch, tally or Tally())
    mend(root, map(writer.place, workloads))
    todo = writer.missing(workloads, cache_control)
    if not todo:
        return writer.tally

    with progress_bar(f"Capturing ({backend.name})", len(todo)) as advance:

        def write(outcome: Outcome) -> None:
            writer.write(outcome)
            advance()

        for workload in todo:
            if workload.skip:
                write(Outcome(workload, Skip(workload.skip)))
        runnable = [workload for workload in todo if not workload.skip]
        backends = [backend(one, timeout_s, deadline, writer, cache_control) for one in devices if runnable]
        _run(backends, WorkloadQueue(runnable, write), write)
    return writer.tally


class WorkloadQueue:
    """One queue of workloads for all devices. Those whose CUDA library is still compiling let later ones pass.

    `write` receives the outcome of a workload that is skipped because its library could not be built.
    """

    def __init__(self, workloads: Iterable[Workload], write: Callable[[Outcome], None]) -> None:
        self._queue, self._write, self._lock = list(workloads), write, threading.Lock()
        self._libraries = list(dict.fromkeys(name for workload in self._queue for name in workload.libraries))

    def feed(self, backend: Backend, capability: tuple[int, int] | None) -> Iterator[Outcome]:
        """Give workloads to `backend` and yield their outcomes, until the queue is empty or its deadline has passed."""
        with self._compiled_for(capability) as built:
            while self._queue and time.monotonic() < backend.deadline:
                yield from backend.capture(self._ready(backend, built))
                if self._queue:
                    time.sleep(_POLL_S)

    def _ready(self, backend: Backend, built: Callable[[str], Path | Skip | None]) -> Iterator[Workload]:
        """Yield workloads that can run now. It stops rather than waits, so that the backend can finish its batch."""
        while time.monotonic() < backend.deadline:
            with self._lock:
                ready = (i for i, workload in enumerate(self._queue) if all(map(built, workload.libraries)))
                if (first := next(ready, None)) is None:
                    return
                workload = self._queue.pop(first)
            if reasons := [reason for reason in map(built, workload.libraries) if isinstance(reason, Skip)]:
                self._write(Outcome(workload, reasons[0]))
            else:
                yield workload

    @contextmanager
    def _compiled_for(self, capability: tuple[int, int] | None) -> Iterator[Callable[[str], Path | Skip | None]]:
        """A function that gives a library's path, or why it has none, or None while it is being compiled."""
        if not capability:
            yield Path  # a backend without a GPU loads no library
            return
        arch = architecture(capability)

        def built(name: str) -> Path | Skip | None:
            result = builds[name].result() if builds[name].done() else None
            if isinstance(result, str):
                return Skip(result) if LIBRARIES[name].unsupported(arch) else NotCompiled(result)
            return result

        with compiling(self._libraries, arch, device.driver_cuda()) as builds:
            yield built


def _run(backends: Sequence[Backend], queue: WorkloadQueue, write: Callable[[Outcome], None]) -> None:
    """A thread per device takes from one queue. An error in any of them, or Ctrl-C, ends them all.

    A GPU that cannot be used at all, such as an old one for the display, is left out unless it is the last.
    """
    stopped = threading.Event()
    unusable: list[Backend] = []

    def drive(backend: Backend) -> None:
        with contextlib.suppress(OutOfTime), contextlib.closing(backend):
            try:
                capability = backend.open_gpu()
            except InputError as error:
                unusable.append(backend)
                if len(unusable) == len(backends):
                    raise
                notice(f"Leaving out GPU {backend.environment.get('CUDA_VISIBLE_DEVICES')}, since {error}.")
                return
            for outcome in queue.feed(backend, capability):
                if isinstance(outcome.result, Recording) or not stopped.is_set():  # stopping is no workload's fault
                    write(outcome)

    with ThreadPoolExecutor(max(len(backends), 1)) as pool:
        try:
            for future in wait([pool.submit(drive, b) for b in backends], return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            stopped.set()
            with contextlib.ExitStack() as kills:  # a second Ctrl-C skips none of them
                for backend in backends:
                    backend.deadline = -math.inf
                    kills.callback(backend.kill)
