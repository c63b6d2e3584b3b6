"""The Python side of the C interface, against a library written in Python."""

import contextlib
from types import SimpleNamespace

import pytest
import torch

from tracegen.workloads.cuda.native import Plan

TENSOR = SimpleNamespace(device=torch.device("cpu", 0), is_contiguous=lambda: True, data_ptr=lambda: 2**40)


class Library:
    """Asks for as many bytes of workspace as the first setting says."""

    def __init__(self):
        self.streams, self.destroyed = [], []

    def tracegen_create(self, request, handle):
        assert request.tensors[0] == 2**40
        if not request.allocate(request.settings[0]):
            return b"out of memory"
        handle.value = 5

    def tracegen_launch(self, handle, stream):
        self.streams.append(stream)

    def tracegen_destroy(self, handle):
        self.destroyed.append(handle.value)


@pytest.fixture(autouse=True)
def stream(monkeypatch):
    current = SimpleNamespace(cuda_stream=0)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: current)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    return current


def test_a_plan_follows_the_current_stream_and_is_freed_at_once(stream):
    library = Library()
    plan = Plan(library, [TENSOR], [256])
    plan.launch()
    stream.cuda_stream = 7
    plan.launch()
    assert (library.streams, library.destroyed) == ([0, 7], [])
    del plan
    assert library.destroyed == [5]


def test_a_failed_workspace_raises_pytorchs_own_error(monkeypatch):
    def refuse(*args, **kwargs):
        raise torch.OutOfMemoryError("no room")

    monkeypatch.setattr(torch, "zeros", refuse)
    with pytest.raises(torch.OutOfMemoryError, match="no room"):
        Plan(Library(), [TENSOR], [256])
