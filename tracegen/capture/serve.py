"""The main loop of a worker process, which `tracegen.capture.worker.Worker` starts."""

import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Client, Connection
from typing import Any

import torch

from tracegen.capture.worker import LostKernels
from tracegen.workloads.base import Skip


def serve(address: str) -> None:
    """Connect to the sweep's Unix socket at `address`, run each function that it sends, and send back the result.

    Returns when the sweep says so, or after a CUDA error that leaves the context unusable.
    """
    connection = Client(address, "AF_UNIX")
    connection.send(os.getpid())
    jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, jobs), daemon=True).start()
    while job := jobs.get():
        kind, value = _attempt(job)
        try:
            _free_gpu_memory()
        except RuntimeError as error:  # an illegal access poisons the CUDA context for good
            connection.send(("failed", value if kind == "failed" else _describe(error), False))
            return
        connection.send((kind, value, kind != "lost"))


def _listen(connection: Connection, jobs: queue.SimpleQueue[bytes]) -> None:
    """Queue incoming jobs. If the sweep dies, kill this process, so that a busy or hung worker frees the GPU."""
    try:
        while job := connection.recv_bytes():
            jobs.put(job)
        jobs.put(b"")
    except (EOFError, OSError):
        os.killpg(0, signal.SIGKILL)


def _attempt(job: bytes) -> tuple[str, Any]:
    try:
        function, arguments = pickle.loads(job)
        return "done", function(*arguments)
    except Skip as reason:
        return "skipped", str(reason)
    except LostKernels as error:
        return "lost", str(error)
    except torch.OutOfMemoryError as error:
        return "skipped", f"too large for this GPU: {'. '.join(str(error).split('. ')[:2])}"
    except Exception as error:
        return "failed", _describe(error)


def _describe(error: Exception) -> tuple[str, str]:
    first = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first}", "".join(traceback.format_exception(error))[-4000:]


def _free_gpu_memory() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    serve(sys.argv[1])
