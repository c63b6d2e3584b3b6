import json
from dataclasses import replace

import cloudpickle
import msgspec
import pytest
import torch

from tracegen.api.sources import read_source
from tracegen.corpus.layout import group_from_path
from tracegen.labels.taxonomy import L2
from tracegen.simulation.describe import describe
from tracegen.simulation.estimate import estimate
from tracegen.system.errors import InputError
from tracegen.traces.labelling import CODE_L2, launch_labels
from tracegen.workloads.base import Skip
from tracegen.workloads.cuda.build import LIBRARIES
from tracegen.workloads.cuda.motifs import MOTIFS, workloads
from tracegen.workloads.edits import CODE

CPU = torch.device("cpu")
GEMM = {"shape": [64, 64, 64], "raster": "N", "swizzle": 2, "beta": 1}
SMALL = {
    "cutlass_gemm": GEMM,
    "cutlass_ws_overlap": GEMM | {"shape": [32, 48, 64], "beta": 0},
    "cutlass_fp8_gemm": {"shape": [32, 48, 64]},
    "cutlass_sparse_gemm": {"shape": [32, 48, 64]},
    "cutlass_grouped_gemm": {"shape": [32, 48, 64], "count": 3},
    "cutlass_fmha": {"batch_heads": [2, 3], "length": 128, "depth": 64, "causal": True},
    "vector_add": {"size": 1000, "threads": 128},
    "gather": {"size": "1K", "threads": 128},
    "scatter": {"size": "4K", "threads": 128, "bins": 16},
    "reduction": {"size": "4K", "threads": 128, "items": 4},
    "wgmma": {"size": 256, "threads": 128},
}


def small(motif):
    return msgspec.convert(SMALL[motif], MOTIFS[motif])


@pytest.fixture(scope="module")
def swept():
    return {motif: read_source(motif).workloads() for motif in MOTIFS}


def test_kernelsight_test_variants_exist_with_their_class(swept, shared):
    ours = {row["path"]: row["dominant_l2"] for motif in MOTIFS for row in map(describe, swept[motif])}
    traces = json.loads((shared / "kernelsight/test.json").read_text())["traces"]
    theirs = {trace["path"]: trace["dominant_l2"] for trace in traces if trace["motif"] != "kernelbench"}
    assert len(theirs) == 98
    assert {path: ours.get(path) for path in theirs} == theirs


@pytest.mark.parametrize("motif", MOTIFS)
def test_groups_follow_the_shape(swept, motif):
    short = {"", *read_source(motif).options.get("short_names", ())}
    assert short <= {workload.variant for workload in swept[motif]}
    assert len({workload.group for workload in swept[motif]}) >= 10
    for workload in swept[motif]:
        spelled_out = msgspec.convert({k: v for k, v in workload.details.items() if k != CODE}, MOTIFS[motif]).variant
        assert workload.variant in short or workload.variant == spelled_out
        assert workload.group == group_from_path(motif, spelled_out)
        assert workload.libraries == (motif,) and motif in LIBRARIES


@pytest.mark.parametrize("motif", MOTIFS)
def test_estimates_run_an_operator_of_the_declared_class(swept, motif):
    for workload in swept[motif][0], swept[motif][-1]:
        recording = estimate(replace(cloudpickle.loads(cloudpickle.dumps(workload)), declared=None))
        assert {L2[i] for i in CODE_L2[launch_labels(recording, declared_wins=True)[0]]} == {workload.declared}


@pytest.mark.parametrize("motif", MOTIFS)
def test_the_reference_passes_the_check(motif):
    small(motif).build(CPU).check()


@pytest.mark.parametrize(
    ("motif", "mistake"),
    [
        ("cutlass_gemm", lambda a, b, c: a @ b.T),
        ("cutlass_gemm", lambda a, b, c: a @ b + c),
        ("cutlass_gemm", lambda a, b, c: a @ b.T + c.T),
        ("cutlass_ws_overlap", lambda a, b, c: a @ b.T + c),
        ("cutlass_grouped_gemm", lambda a, b, c: a @ b[0].T),
        ("cutlass_fmha", torch.nn.functional.scaled_dot_product_attention),
        ("gather", lambda values, index: values),
        ("reduction", lambda values: values.sum() + 1),
    ],
)
def test_the_check_catches_a_wrong_layout_beta_or_mask(monkeypatch, motif, mistake):
    right = small(motif).operands(CPU)
    wrong = replace(right, reference=lambda: mistake(*right.inputs))
    monkeypatch.setattr(MOTIFS[motif], "operands", lambda self, device: wrong)
    with pytest.raises(AssertionError, match=r"not (close|equal)"):
        small(motif).build(CPU).check()


def test_the_sparse_operand_has_two_zeros_in_four():
    bits = small("cutlass_sparse_gemm").operands(CPU).inputs[0].view(torch.int16).view(-1, 4)
    assert ((bits == 0).sum(1) >= 2).all()
    assert len((bits == 0).unique(dim=0)) >= 6


def test_options_reach_the_library():
    assert small("cutlass_gemm").operands(CPU).settings == (64, 64, 64, 2, 2, 1, 1)
    assert small("cutlass_grouped_gemm").operands(CPU).settings == (32, 48, 64, 0, 1, 0, 3)
    assert small("cutlass_fmha").operands(CPU).settings == (2, 3, 128, 64, 1)


def test_a_gpu_that_cannot_run_a_motif_skips_it(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
    with pytest.raises(Skip, match="cutlass_fmha needs sm_90a, not sm_80"):
        small("cutlass_fmha").build(torch.device("cuda"))


@pytest.mark.parametrize(
    ("motif", "sweep", "named"),
    [
        ("cutlass_gemm", {"shape": [[100, 64, 64]]}, "multiple of 16"),
        ("cutlass_gemm", {"swizzle": [3]}, "swizzle"),
        ("cutlass_gemm", {"swizzle": 2}, "array"),
        ("cutlass_gemm", {"tile": [2]}, "tile"),
        ("cutlass_fmha", {"depth": [96]}, "depth"),
        ("gather", {"size": ["4G"]}, "size"),
        ("gather", {"size": ["2048M"]}, "size"),
        ("reduction", {"threads": [100]}, "threads"),
        ("wgmma", {"size": [300]}, "multiple of 256"),
    ],
)
def test_bad_settings_are_refused(motif, sweep, named):
    with pytest.raises(InputError, match=named):
        list(workloads(motif, SMALL[motif], sweep))
