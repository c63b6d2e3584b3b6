"""Workloads that misbehave for real, in a worker."""

import ctypes
import os
import signal
import time
from functools import partial
from pathlib import Path

import torch

from tracegen.workloads.base import Program, Workload


def hang(note=None):
    if note:
        Path(note).write_text(str(os.getpid()))
    time.sleep(600)


def no_memory():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 99 GiB. More")


ACTS = {
    "fine": lambda: None,
    "segfault": lambda: ctypes.string_at(0),
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exits": lambda: os._exit(3),
    "raises": lambda: 1 / 0,
    "hangs": hang,
    "too_large": no_memory,
}


def build(act, device):
    act()
    x = torch.ones(64, device=device)
    return Program(x.relu)


def workload(name, act=None):
    return Workload("unruly", name, name, partial(build, act or ACTS[name.rstrip("0123456789")]), "activation_relu")
