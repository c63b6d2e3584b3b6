"""Running workloads into a corpus, on every device at once."""

import contextlib
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

from tracegen.capture.backends import Backend, Estimate, Launch, Outcome, OutOfTime
from tracegen.capture.nsight import Nsight
from tracegen.capture.worker import Failed
from tracegen.corpus.failures import Failure, clear_failure, record_failure
from tracegen.corpus.layout import Location
from tracegen.corpus.store import require_source, store
from tracegen.errors import InputError
from tracegen.progress import notice, progress_bar
from tracegen.traces.recording import Recording
from tracegen.traces.recording_file import read_recording, write_recording
from tracegen.workloads.base import Skip, Workload
from tracegen.workloads.cuda.build import architecture, build_libraries

BACKENDS: dict[str, type[Backend]] = {backend.name: backend for backend in (Nsight, Launch, Estimate)}


@dataclass
class Tally:
    captured: int = 0
    present: int = 0
    """In the corpus already."""
    left: int = 0
    """Not reached within the budget."""
    problems: list[Failure] = field(default_factory=list)
    flags: Counter[str] = field(default_factory=Counter)


def sweep(
    workloads: Sequence[Workload],
    root: Path,
    backend: type[Backend],
    *,
    budget_s: float | None = None,
    timeout_s: float = 120,
    recordings_only: bool = False,
    on_recording: Callable[[Workload, Recording], None] | None = None,
) -> Tally:
    """Capture what the corpus lacks, in the order given; workloads that gave no trace before come last.

    `timeout_s` bounds each pass of one workload. With `recordings_only`, no traces are made.
    """
    deadline = math.inf if budget_s is None else time.monotonic() + budget_s
    devices = backend.devices()
    require_source(root, backend.source)
    places = {w.name: Location(root, w.motif, w.variant) for w in workloads}
    todo = [w for w in workloads if not getattr(places[w.name], "recording" if recordings_only else "tensor").exists()]
    todo.sort(key=lambda w: places[w.name].failure.exists())
    tally = Tally(present=len(workloads) - len(todo), left=len(todo))
    for workload in workloads:
        _notice_other_settings(workload, places[workload.name])
    if not todo:
        return tally
    lock = threading.Lock()

    with progress_bar(f"Capturing ({backend.name})", len(todo)) as advance:

        def keep(outcome: Outcome) -> None:
            place, result = places[outcome.workload.name], outcome.result
            if isinstance(result, Recording):
                write_recording(place.recording, result) if recordings_only else store(place, result)
                clear_failure(place)
            with lock:
                if isinstance(result, Recording):
                    tally.captured += 1
                    tally.flags.update(result.provenance.flags)
                    if on_recording:
                        on_recording(outcome.workload, result)
                else:
                    tally.problems.append(_record_problem(place, result, outcome.raw_files, backend.name))
                tally.left -= 1
                advance()

        for workload in todo:
            if workload.skip:
                keep(Outcome(workload, Skip(workload.skip)))
        queue = deque(workload for workload in todo if not workload.skip)
        _run([backend(device, timeout_s, deadline) for device in devices[: len(queue)]], queue, keep)
    return tally


def _notice_other_settings(workload: Workload, place: Location) -> None:
    """A CUDA motif's baseline and short names keep their names when their settings change."""
    if workload.libraries and place.recording.exists():
        with contextlib.suppress(InputError):
            stored = read_recording(place.recording).provenance.details
            if changed := [key for key, value in workload.details.items() if stored.get(key) != value]:
                notice(f"{workload.name} is there with another {', '.join(changed)}, and stays; use a new root=DIR.")


def _record_problem(place: Location, problem: Skip | Failed, raw_files: Sequence[Path], backend: str) -> Failure:
    if isinstance(problem, Failed):
        notice(f"{place.name} failed: {problem}")
        failure = Failure(place.name, "failed", str(problem), backend, problem.log)
    else:
        failure = Failure(place.name, "skipped", str(problem), backend)
    record_failure(place, failure, raw_files)
    return failure


def _run(backends: Sequence[Backend], queue: deque[Workload], keep: Callable[[Outcome], None]) -> None:
    """A thread per device takes from one queue. An error in any of them, or Ctrl-C, ends them all."""
    stopped = threading.Event()
    libraries = sorted({name for workload in queue for name in workload.libraries})

    def drive(backend: Backend) -> None:
        with contextlib.suppress(OutOfTime), contextlib.closing(backend):
            for outcome in backend.capture(_supply(queue, backend, libraries, stopped, keep)):
                if stopped.is_set():
                    return
                keep(outcome)

    with ThreadPoolExecutor(max(len(backends), 1)) as pool:
        try:
            for future in wait([pool.submit(drive, b) for b in backends], return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            stopped.set()
            for backend in backends:
                backend.deadline = -math.inf
                backend.kill()


def _supply(
    queue: deque[Workload],
    backend: Backend,
    libraries: Sequence[str],
    stopped: threading.Event,
    keep: Callable[[Outcome], None],
) -> Iterator[Workload]:
    """Workloads until the deadline. CUDA libraries compile meanwhile, and only their own workloads wait."""
    built: dict[str, Path | str] = {}
    compiler = None
    try:
        capability = backend.capability() if libraries else None
    except Failed as error:
        raise InputError(f"the GPU does not answer ({error}); run `tracegen doctor`") from None
    if capability:
        arch = architecture(capability)
        notice(f"Building {', '.join(libraries)} for {arch} where they are not cached; this can take minutes.")
        compiler = threading.Thread(target=lambda: built.update(build_libraries(libraries, arch)), daemon=True)
        compiler.start()
    waiting = 0
    while not stopped.is_set() and time.monotonic() < backend.deadline:
        try:
            workload = queue.popleft()
        except IndexError:
            return
        if compiler and workload.libraries and compiler.is_alive():
            queue.append(workload)
            waiting += 1
            if waiting >= len(queue):
                compiler.join(1)
        elif reasons := [built[name] for name in workload.libraries if isinstance(built.get(name), str)]:
            keep(Outcome(workload, Skip(reasons[0])))
        else:
            waiting = 0
            yield workload
