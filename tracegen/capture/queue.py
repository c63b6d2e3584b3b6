"""Hands a sweep's workloads to its devices, while the CUDA libraries compile."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tracegen.capture import device
from tracegen.capture.backends import Backend, Outcome
from tracegen.workloads.base import Skip, Workload
from tracegen.workloads.cuda.build import LIBRARIES, architecture, compiling

_POLL_S = 0.1


class NotCompiled(Skip):
    """The GPU could run the workload, but this machine cannot compile its CUDA library."""


class Supply:
    """One queue of workloads for all devices. Those whose CUDA library is still compiling let later ones pass.

    `keep` receives the outcome of a workload that is skipped because its library could not be built.
    """

    def __init__(self, workloads: Iterable[Workload], keep: Callable[[Outcome], None]) -> None:
        self._queue, self._keep, self._lock = list(workloads), keep, threading.Lock()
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
                self._keep(Outcome(workload, reasons[0]))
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
