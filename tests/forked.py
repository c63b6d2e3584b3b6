"""Capture workers that are forked from a process which has PyTorch imported, and so start in milliseconds.

Each is still a process with a session of its own, which can crash, hang and be killed.
"""

import multiprocessing
import multiprocessing.connection
import os
import subprocess
import sys
import threading
from functools import partial
from types import SimpleNamespace

from tracegen.capture import worker

_SERVER = multiprocessing.get_context("forkserver")
_IMPORTED = ["pytest", "torch._dynamo", "torch._inductor.config", "tracegen.capture.sweep"]
_LOCK = threading.Lock()
"""An exit status can be read only once, and starting a process reads those of all the others."""


def fork(function, *arguments):
    """Call the function in a new process, and return that `multiprocessing.Process`."""
    _SERVER.set_forkserver_preload(_IMPORTED)
    process = _SERVER.Process(target=function, args=arguments)
    with _LOCK:
        process.start()
    return process


def fork_workers(monkeypatch, wrapper=None):
    """Make `Worker` fork. `wrapper(arguments, run)` stands for the command that a worker runs under, such as ncu."""
    start = SimpleNamespace(**vars(subprocess) | {"Popen": lambda *args, **options: _Forked(wrapper, *args, **options)})
    monkeypatch.setattr(worker, "subprocess", start)


class _Forked:
    """What `Worker` uses of a `subprocess.Popen`."""

    def __init__(self, wrapper, command, env, stdout, **_):
        has_session, tell = _SERVER.Pipe(duplex=False)
        self._process = fork(_main, wrapper, command, env, stdout.name, tell)
        tell.close()
        has_session.recv()
        self.pid = self._process.pid

    def poll(self):
        with _LOCK:
            return self._process.exitcode

    def wait(self, timeout=None):
        multiprocessing.connection.wait([self._process.sentinel], timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("worker", timeout)
        return self.poll()


def _main(wrapper, command, environment, log, tell):
    os.setsid()
    tell.send(None)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    os.environ.clear()
    os.environ.update(environment)

    run = partial(worker.serve, command[-1])
    run() if command[0] == sys.executable else wrapper(command[1:], run)
