"""Every motif against its reference, on a GPU."""

import pytest
import torch

from tracegen.api.sources import read_source
from tracegen.workloads.base import Skip
from tracegen.workloads.cuda.build import LIBRARIES, architecture, build_libraries
from tracegen.workloads.cuda.motifs import MOTIFS

pytestmark = [pytest.mark.gpu, pytest.mark.holds_gpu]


@pytest.fixture(scope="module")
def arch():
    """This GPU's architecture, with all libraries compiled at once."""
    arch = architecture(torch.cuda.get_device_capability())
    build_libraries(LIBRARIES, arch)
    return arch


@pytest.fixture(params=MOTIFS)
def workloads(request, arch):
    if reason := LIBRARIES[request.param].unsupported(arch):
        pytest.skip(reason)
    return read_source(request.param).workloads()


def test_every_variant_matches_its_reference(workloads):
    wrong = {}
    for workload in workloads:
        try:
            workload.build(torch.device("cuda")).check()
        except (AssertionError, RuntimeError, Skip) as error:
            wrong[workload.name] = str(error)
    assert not wrong


def test_a_run_uses_the_current_stream_and_neither_allocates_nor_waits(workloads):
    """A CUDA graph records only its own stream, and refuses both cudaMalloc and waiting."""
    program = workloads[0].build(torch.device("cuda"))
    expected = program.run().clone()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        before = torch.cuda.memory_stats()["allocation.all.allocated"]
        output = program.run()
        assert torch.cuda.memory_stats()["allocation.all.allocated"] == before
    output.fill_(torch.nan)
    graph.replay()
    torch.testing.assert_close(output, expected)
