"""Captured channels are physically sensible."""

import json

import numpy as np
import pytest

from tracegen.capture.backends import Launch
from tracegen.capture.nsight import Nsight
from tracegen.capture.sweep import sweep
from tracegen.cli.sources import read_source
from tracegen.corpus.index import read_index
from tracegen.traces.channels import CHANNELS
from tracegen.traces.recording_file import read_recording

pytestmark = pytest.mark.gpu

VARIANTS = {"cutlass_gemm": "", "vector_add": "N128M_T1024", "scatter": "", "gather": ""}


@pytest.fixture(scope="module")
def means(tmp_path_factory):
    """Per motif, each channel's mean over its launches."""
    root = tmp_path_factory.mktemp("corpus")
    chosen = [w for motif, variant in VARIANTS.items() for w in read_source(motif).workloads() if w.variant == variant]
    assert sweep(chosen, root, Nsight).problems == []
    loaded = {entry.location.motif: entry.load("counters", "launches") for entry in read_index(root)}
    return {
        motif: dict(zip(CHANNELS["counters"], np.average(steps.values, 1, steps.weight), strict=True))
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


def test_a_timeline_has_its_iterations_alone_and_names_its_gpu(tmp_path):
    relu = next(w for w in read_source("ops").workloads() if w.declared == "activation_relu")
    sweep([relu], tmp_path, Launch)
    recording = read_recording(read_index(tmp_path)[0].location.recording)
    assert len(recording) == recording.provenance.details["iterations"]
    assert all(recording.provenance.device[key] for key in ("name", "uuid", "driver"))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_tuned_expand_kernel_matches_pytorch(tmp_path, dtype):
    inputs = {
        "input": {"dtype": dtype, "shape": [37, 1, 129], "dist": "normal"},
        "shape": {"dtype": "uint32", "data": {"kind": "values", "values": [3, 37, 11, 129]}},
    }
    file = tmp_path / "Expand.bench.json"
    file.write_text(json.dumps({"cases": [{"inputs": inputs}], "tunableSpace": {"WORKGROUP_SIZE": [64, 256]}}))
    tally = sweep(read_source("bench_cases", source=str(file), tune=True).workloads(), tmp_path / "corpus", Launch)
    assert (tally.captured, tally.problems) == (2, [])
