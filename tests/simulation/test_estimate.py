import json
import subprocess
import sys
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tracegen.simulation.estimate import estimate
from tracegen.traces.channels import channel_names, channel_values
from tracegen.workloads import ops
from tracegen.workloads.base import LAUNCHES_NOTHING, Program, Skip, Workload, iterations_for
from tracegen.workloads.streams import together

OPS = {w.variant: w for w in ops.workloads()}
NEEDS_SIZES_IN_LISTS = pytest.mark.xfail(
    not hasattr(torch.autograd._KinetoEvent, "structured_input_shapes"),
    reason="older PyTorch, such as 2.11, gives the sizes within a list of tensors only in a Chrome trace",
    strict=True,
)
META = torch.device("meta")
BIG = (8192, 8192)


def empty(*shape, **options):
    return torch.empty(shape, device=META, **options)


def of(function, *inputs):
    return estimate(Workload("test", "", "test", lambda device: Program(lambda: function(*inputs))))


def channel(recording, name):
    return channel_values(recording, "counters")[channel_names("counters").index(name)].mean()


def stacks(recording):
    return [[call.name for call in context.operators] for context in recording.contexts]


def same(a, b):
    return np.array_equal(a.start_ns, b.start_ns) and all(
        np.array_equal(channel_values(a, name), channel_values(b, name)) for name in ("counters", "launch")
    )


@pytest.mark.parametrize(("ns", "count"), [(0, 33), (10_000, 33), (5_000_000, 10), (10**9, 3)])
def test_iterations(ns, count):
    assert iterations_for(ns) == count


def test_every_class_gives_every_channel():
    workloads = list(OPS.values())
    for index in range(len(ops.OPERATIONS)):
        workload = workloads[30 * index + index % 30]
        recording = estimate(workload)
        assert all(np.isfinite(channel_values(recording, name)).all() for name in ("counters", "launch"))
        assert (recording.start_ns[1:] >= recording.end_ns[:-1]).all() and (recording.duration_ns > 0).all()
        assert (recording.declared, recording.provenance.group) == (workload.declared, workload.group)
        assert (recording.provenance.source, recording.provenance.backend) == ("simulated", "estimate")


def test_the_name_seeds_the_noise_and_the_label_does_nothing():
    workload = OPS["matmul_gemm/bert-base/dt-fp16"]
    first = estimate(workload)
    assert same(first, estimate(replace(workload, declared="activation_relu", group="other")))
    renamed = estimate(replace(workload, variant="activation_relu/x"))
    assert not same(first, renamed)
    np.testing.assert_allclose(channel_values(first, "counters"), channel_values(renamed, "counters"), atol=0.15)


def test_operators_of_one_cost_look_the_same():
    x = empty(*BIG)
    assert same(of(torch.add, x, x), of(torch.sub, x, x))
    assert same(of(F.elu, x), of(F.selu, x))
    assert not same(of(F.relu, x), of(F.gelu, x))


def test_a_big_half_product_is_bound_by_tensor_cores():
    x = empty(*BIG, dtype=torch.float16)
    half, full = of(torch.mm, x, x), of(torch.mm, x.float(), x.float())
    assert channel(half, "pipe: tensor_op_hmma") > 0.7
    assert 500e3 < 2 * 8192**3 / half.duration_ns.mean() < 989e3
    assert channel(full, "pipe: tensor_op_hmma") == 0 and channel(full, "pipe: fma") > 0.5
    assert len(full) < len(half)


def test_a_big_add_is_bound_by_dram_and_a_small_one_by_the_cpu():
    big, small = (of(torch.add, empty(*shape), empty(*shape)) for shape in (BIG, (64, 64)))
    assert sum(channel(big, f"DRAM {way} Bandwidth [Throughput %]") for way in ("Read", "Write")) > 0.75
    assert channel(small, "DRAM Read Bandwidth [Throughput %]") < 0.01
    assert small.duration_ns.sum() < small.end_ns[-1] / 2


@pytest.mark.parametrize(
    "function",
    [
        torch.t,
        torch.empty_like,
        torch.clone,
        lambda x: x[:0] + 1,
        lambda x: x.unsqueeze_(0),
        lambda x: torch.ones(3) * 2,
    ],
)
def test_views_plain_copies_and_cpu_work_launch_nothing(function):
    with pytest.raises(Skip, match=LAUNCHES_NOTHING):
        of(function, empty(8, 8))


def test_a_plain_copy_is_a_transfer():
    recording = of(lambda x: x.clone().relu(), empty(8, 8))
    assert recording.transfers.size.tolist() == [256] * len(recording)
    assert (recording.transfers.end_ns <= recording.start_ns).all()


def test_outer_operators_are_restored_once_each():
    x = empty(2, 4, 64, 32)
    assert stacks(of(F.selu, x)) == [["aten::selu", "aten::elu"]]
    assert stacks(of(F.dropout, x)) == [["aten::dropout", "aten::native_dropout"]]
    assert [s[0] for s in stacks(of(F.scaled_dot_product_attention, x, x, x))] == ["aten::scaled_dot_product_attention"]
    assert {s[0] for s in stacks(of(F.scaled_dot_product_attention, *[x[0]] * 3))} == {
        "aten::scaled_dot_product_attention"
    }


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.conv2d(x, x, stride=2),
        pytest.param(lambda x: torch.cat([x, x], 1), marks=NEEDS_SIZES_IN_LISTS),
        lambda x: x * 2.5,
        lambda x: x.clamp(0.1, 6.0),
        torch.Tensor.half,
    ],
)
def test_arguments_are_those_of_a_chrome_trace(function, tmp_path):
    x = torch.ones(2, 3, 4, 4)
    call = of(function, x.to(META)).contexts[0].operators[0]
    with torch.autograd.profiler.profile(record_shapes=True, use_kineto=True) as profile:
        function(x)
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    args = next(event["args"] for event in events if event["name"] == call.name)
    ours = msgspec.json.decode(msgspec.json.encode([call.dims, call.types, call.values]))
    assert ours == [args["Input Dims"], args["Input type"], args["Concrete Inputs"]]


def test_modules_forward_and_backward():
    with META:
        block = nn.TransformerEncoderLayer(64, 4, batch_first=True)
        net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(2), nn.RMSNorm(7))
    recording = of(lambda: (block(empty(2, 16, 64)).sum() + net(empty(2, 3, 16, 16)).sum()).backward())
    innermost = {stack[-1].removeprefix("aten::") for stack in stacks(recording)}
    assert {"convolution_backward", "_scaled_dot_product_efficient_attention_backward"} <= innermost


def test_inference_mode_launches_the_same_kernels():
    inputs = empty(4, 64, 32), empty(16, 32)
    plain, inference = of(F.linear, *inputs), of(torch.inference_mode()(F.linear), *inputs)
    assert same(plain, inference) and stacks(plain) == stacks(inference)


def test_a_crop_is_not_costed_as_a_reduction():
    x = empty(*BIG)
    assert of(F.pad, x, (0, -1)).duration_ns.max() < 2 * of(torch.neg, x).duration_ns.max()


def test_awkward_operators():
    fp8, one = empty(256, 256, dtype=torch.float8_e4m3fn), empty()
    sparse = torch.eye(16).to_sparse().to(META)
    cases = [
        lambda: torch._scaled_mm(fp8, fp8.t(), one, one, out_dtype=torch.bfloat16),
        lambda: torch.mm(sparse, empty(16, 4)),
        lambda: empty(16, 16).add_(sparse),
        lambda: empty(16, 4) * empty(3).sum().item(),
        lambda: empty(16, 4)[empty(16, 4) > 0].cpu(),
        lambda: torch.unique(empty(16)),
        lambda: torch.linalg.inv(empty(8, 8)),
        lambda: torch.arange(9, device=META),
        lambda: torch._foreach_mul_([empty(4), empty(9)], 2),
        lambda: torch.mm(empty(4, 0), empty(0, 4)),
    ]
    for case in cases:
        assert np.isfinite(channel_values(of(case), "counters")).all()


def test_an_operator_that_needs_huge_values_is_skipped():
    with pytest.raises(Skip, match="too large"):
        of(torch.nonzero, empty(2**16, 2**16))


def test_a_failing_workload_leaves_the_estimator_usable():
    with pytest.raises(RuntimeError):
        of(torch.mm, empty(2, 3), empty(2, 3))
    assert stacks(of(torch.relu, empty(4))) == [["aten::relu"]]


def test_two_streams_overlap_and_join():
    x = empty(*BIG)
    both = together(x.relu, x.tanh, META)
    recording = of(lambda: (x.neg(), both(), x.abs()))
    (before, first, second, after), (end0, end1, end2, _) = recording.start_ns[:4], recording.end_ns[:4]
    assert len(set(recording.stream[1:3])) == 2
    assert before < end0 <= first <= second < min(end1, end2) and max(end1, end2) <= after


def test_the_profiler_is_silent(monkeypatch):
    monkeypatch.delenv("KINETO_LOG_LEVEL", raising=False)
    code = "from tracegen.simulation.torch_internals import observe; observe(lambda: None)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr == b""
