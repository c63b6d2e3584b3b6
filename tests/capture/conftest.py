import os
import sys

import pytest
from capture import stand_in
from forked import fork_workers

from tracegen.capture import backends, device, passes


@pytest.fixture(autouse=True)
def workers(request, monkeypatch):
    """Workers are forked, unless a test sets this fixture to `spawned`, which starts them as a capture does."""
    if getattr(request, "param", "forked") == "forked":
        fork_workers(monkeypatch, stand_in.profile)


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    """Puts the stand-in under both GPU backends. Returns a function that gives the lines of one of its notes."""
    script = tmp_path / "ncu"
    script.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{stand_in.__file__}" "$@"\n')
    script.chmod(0o755)
    (notes := tmp_path / "notes").mkdir()
    monkeypatch.setenv("TRACEGEN_NCU", str(script))
    monkeypatch.setenv("NOTES", str(notes))
    monkeypatch.setattr(backends.Backend, "devices", classmethod(lambda _: [{"KINETO_LOG_LEVEL": "6"}]))
    monkeypatch.setattr(device, "allows_two_processes", lambda: "EXCLUSIVE" not in os.environ)
    for name in ("timeline", "counters", "setup", "first_kernel"):
        monkeypatch.setattr(passes, name, getattr(stand_in, name))
    return lambda name: (notes / name).read_text().split() if (notes / name).exists() else []
