"""Captures a list of workloads into a corpus, on all devices in parallel."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

from tracegen.capture.backends import Backend, Estimate, Launch, Outcome, OutOfTime
from tracegen.capture.ncu import CacheControl
from tracegen.capture.nsight import Nsight
from tracegen.capture.queue import Supply
from tracegen.capture.writer import Keeper, Tally
from tracegen.corpus.mending import mend
from tracegen.corpus.store import require_source
from tracegen.system.console import notice, progress_bar
from tracegen.system.errors import InputError
from tracegen.traces.recording import Recording
from tracegen.workloads.base import Skip, Workload

__all__ = ["BACKENDS", "Tally", "sweep"]

BACKENDS: dict[str, type[Backend]] = {backend.name: backend for backend in (Nsight, Launch, Estimate)}


def sweep(
    workloads: Sequence[Workload],
    root: str | Path,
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
    root = Path(root)
    deadline = math.inf if budget_s is None else time.monotonic() + budget_s
    devices = backend.devices()
    require_source(root, backend.source)
    keeper = Keeper(root, backend, recordings_only, on_recording, on_batch, tally or Tally())
    mend(root, map(keeper.place, workloads))
    todo = keeper.missing(workloads, cache_control)
    if not todo:
        return keeper.tally

    with progress_bar(f"Capturing ({backend.name})", len(todo)) as advance:

        def keep(outcome: Outcome) -> None:
            keeper.keep(outcome)
            advance()

        for workload in todo:
            if workload.skip:
                keep(Outcome(workload, Skip(workload.skip)))
        queue = [workload for workload in todo if not workload.skip]
        backends = [backend(device, timeout_s, deadline) for device in devices if queue]
        for one in backends:
            one.ledger, one.cache_control = keeper, cache_control
        _run(backends, Supply(queue, keep), keep)
    return keeper.tally


def _run(backends: Sequence[Backend], supply: Supply, keep: Callable[[Outcome], None]) -> None:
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
            for outcome in supply.feed(backend, capability):
                if isinstance(outcome.result, Recording) or not stopped.is_set():  # stopping is no workload's fault
                    keep(outcome)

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
