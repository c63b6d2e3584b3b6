"""Captured channels are physically sensible."""

import numpy as np
import pytest

from tracegen.api.sources import read_source
from tracegen.capture.nsight import Nsight
from tracegen.capture.sweep import sweep
from tracegen.corpus.index import read_index
from tracegen.traces.channels import channel_names
from tracegen.traces.recording_file import read_recording

pytestmark = pytest.mark.gpu

VARIANTS = {"cutlass_gemm": "", "vector_add": "N128M_T1024", "scatter": "", "gather": "", "composed": "overlap/s0_000"}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    root = tmp_path_factory.mktemp("corpus")
    chosen = [w for motif, variant in VARIANTS.items() for w in read_source(motif).workloads() if w.variant == variant]
    assert sweep(chosen, root, Nsight).problems == []
    return read_index(root)


@pytest.fixture(scope="module")
def means(corpus):
    """Per motif, each channel's mean over its launches."""
    loaded = {entry.location.motif: entry.load("counters", "launches") for entry in corpus}
    return {
        motif: dict(zip(channel_names("counters"), np.average(steps.values, 1, steps.weight), strict=True))
        for motif, steps in loaded.items()
    }


def test_a_large_gemm_is_high_on_tensor_pipes(means):
    for channel in ("pipe: tensor_op_hmma", "Tensor Active [Throughput %]"):
        assert means["cutlass_gemm"][channel] > 0.3 > 0.01 > means["vector_add"][channel]


def test_the_instruction_mix_counts_tensor_instructions(means):
    assert means["cutlass_gemm"]["sass_compute_tensor"] > 0


def test_vector_add_is_high_on_dram_bandwidth(means):
    assert sum(means["vector_add"][f"DRAM {way} Bandwidth [Throughput %]"] for way in ("Read", "Write")) > 0.5


def test_scatter_shows_atomics(means):
    atomics = "atom: lts_atomic_input_pct"
    assert means["scatter"][atomics] > max(10 * means["vector_add"][atomics], 1e-3)


def test_gather_coalesces_worse_than_vector_add(means):
    assert means["gather"]["gmem_coalesce_ratio"] < means["vector_add"]["gmem_coalesce_ratio"] / 2


def test_a_chain_joins_with_each_link_profiled_once(corpus):
    recordings = [read_recording(entry.location.recording) for entry in corpus if entry.location.motif == "composed"]
    assert len(recordings) == 1 and max(recordings[0].provenance.details["link_repeats"]) > 1
    assert recordings[0].metrics
