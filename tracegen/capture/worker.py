"""A child process that runs functions for the sweep, so that a crash or a hang costs one workload."""

import contextlib
import math
import os
import pickle
import queue
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
import torch

from tracegen.system.errors import InputError
from tracegen.workloads.base import Skip

T = TypeVar("T")

_SERVE = "import sys; from tracegen.capture.worker import serve; serve(sys.argv[1])"
_START_S = 300
_LOG_BYTES = 4000
_WRAPPER_S = 3
"""How long a wrapper gets to write its results once its program is killed."""


class Failed(Exception):
    """The function raised, or its process died. `log` holds the traceback, or what the process printed."""

    def __init__(self, reason: str, log: str = "") -> None:
        super().__init__(reason)
        self.log = log


class TimedOut(Failed):
    """The worker did not start or answer in time, and was killed."""


class LostKernels(Failed):
    """The profiler left kernels out. The process is replaced, since a new one may do better."""


class Worker:
    """A child process that runs functions. It starts on first use, and restarts after it has died.

    `environment` is added to its environment variables, and `wrapper` is a command to run it under, such as ncu. No
    wait lasts beyond `deadline`, a value of `time.monotonic`.
    """

    def __init__(self, environment: Mapping[str, str], wrapper: Sequence[str] = (), deadline: float = math.inf) -> None:
        self._environment, self._wrapper, self.deadline = environment, wrapper, deadline
        self._pid: int | None = None
        self._folder = tempfile.TemporaryDirectory(prefix="tracegen-")
        self._log = Path(self._folder.name, "log")
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: Connection | None = None

    def call(self, timeout_s: float, function: Callable[..., T], *arguments: Any, end: float = math.inf) -> T:
        """Run `function(*arguments)` in the process and return its result.

        Raises `Skip` if the function does or the GPU runs out of memory, and `Failed` for any other error, crash or
        hang. `timeout_s` counts from when the process is up. `end` is a deadline that includes starting the process.
        """
        end = min(self.deadline, end)
        connection = self._connection or self._start(end)
        try:
            connection.send_bytes(cloudpickle.dumps((function, arguments)))
            if not connection.poll(max(min(timeout_s, end - time.monotonic()), 0)):
                self.stop()
                raise TimedOut(f"hung: no answer in {timeout_s:.0f} s", self.log())
            result, healthy = connection.recv()
        except (EOFError, OSError):
            status = self.finish(5)
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
            raise Failed(f"crashed: {cause}{hint}", self.log()) from None
        if not healthy:
            self.finish(30)
        if isinstance(result, LostKernels):
            result.log = self.log()
        if isinstance(result, Skip | Failed):
            raise result
        return result

    @property
    def running(self) -> bool:
        """Whether the process has started, and has not been ended or found dead since."""
        return self._connection is not None

    def log(self) -> str:
        """The start and the end of what the process printed."""
        text = self._log.read_text(errors="replace") if self._log.exists() else ""
        return text if len(text) <= 2 * _LOG_BYTES else f"{text[:_LOG_BYTES]}\n...\n{text[-_LOG_BYTES:]}"

    def finish(self, timeout_s: float) -> int:
        """Let the process end by itself, so that ncu completes its report. Returns its exit status."""
        process = self._process
        if process is None:
            return 0
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            try:
                if self._connection:
                    self._connection.send_bytes(b"")
            finally:
                process.wait(self._within(timeout_s))
        self.kill()
        self._process = None
        return process.wait()

    def kill(self) -> None:
        """End the process and all that it started. Safe from any thread."""
        if process := self._process:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        self._connection = None

    def stop(self) -> None:
        """Kill the program first and its wrapper a moment later, which lets ncu write what it has."""
        if self._wrapper and (process := self._process) and self._pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(self._within(_WRAPPER_S))
        self.kill()

    def close(self) -> None:
        """End the process without waiting for it to finish, and delete its log."""
        self.finish(0)
        self._folder.cleanup()

    def _within(self, timeout_s: float) -> float:
        return max(min(timeout_s, self.deadline - time.monotonic()), 0)

    def _start(self, end: float) -> Connection:
        self.finish(0)
        # A named socket reaches the child through any wrapper, which an inherited descriptor may not.
        address = Path(self._folder.name, "socket")
        address.unlink(missing_ok=True)
        path = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
        with socket.socket(socket.AF_UNIX) as listener, self._log.open("wb") as log:
            listener.bind(str(address))
            listener.listen()
            listener.settimeout(0.1)
            self._process = process = subprocess.Popen(
                [*self._wrapper, sys.executable, "-P", "-c", _SERVE, str(address)],
                env={**os.environ, "PYTHONPATH": path, **self._environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            give_up = time.monotonic() + _START_S
            while process.poll() is None and time.monotonic() < min(give_up, end):
                with contextlib.suppress(TimeoutError, EOFError):
                    connection = Connection(listener.accept()[0].detach())
                    self._pid, self._connection = connection.recv(), connection
                    return connection
        self.finish(0)
        if time.monotonic() >= end:
            raise TimedOut("the time budget ended while a worker was starting", self.log())
        last = self.log().strip().rpartition("\n")[2]
        raise InputError(f"a worker did not start ({last or 'it printed nothing'}); run `tracegen doctor`")


def serve(address: str) -> None:
    """Be the child process: run each function that comes through the Unix socket at `address`, and send its result.

    Returns when the sweep says so, or after a CUDA error that leaves the context unusable.
    """
    connection = Client(address, "AF_UNIX")
    connection.send(os.getpid())
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, jobs), daemon=True).start()
    while job := jobs.get():
        result = _attempt(job)
        try:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
                torch.cuda.empty_cache()
        except RuntimeError as error:  # an illegal access poisons the CUDA context for good
            connection.send((result if type(result) is Failed else _failure(error), False))
            return
        connection.send((result, not isinstance(result, LostKernels)))


def _listen(connection: Connection, jobs: queue.SimpleQueue[bytes]) -> None:
    """Queue incoming jobs. If the sweep dies, kill this process, so that a busy or hung worker frees the GPU."""
    try:
        while job := connection.recv_bytes():
            jobs.put(job)
        jobs.put(b"")
    except (EOFError, OSError):
        os.killpg(0, signal.SIGKILL)


def _attempt(job: bytes) -> object:
    """Return the job's result, or a new `Skip` or `Failed`: the one raised would keep its frames' tensors alive."""
    try:
        function, arguments = pickle.loads(job)
        return function(*arguments)
    except Skip as reason:
        return Skip(str(reason))
    except LostKernels as error:
        return LostKernels(str(error))
    except torch.OutOfMemoryError as error:
        return Skip(f"too large for this GPU: {'. '.join(str(error).split('. ')[:2])}")
    except Exception as error:
        return _failure(error)


def _failure(error: Exception) -> Failed:
    first = str(error).strip().partition("\n")[0]
    return Failed(f"{type(error).__name__}: {first}", "".join(traceback.format_exception(error))[-_LOG_BYTES:])
