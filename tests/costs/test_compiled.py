"""The bytes of the kernels that torch.compile generates."""

import json

import pytest
from isal import igzip

import tracegen
from tracegen.costs.operators import cost_of, data_bytes
from tracegen.costs.tensors import Cost
from tracegen.labels.call import Call

X, ROW, COLUMN = [64, 512], [512], [64, 1]
N = 64 * 512


def call(name, *arguments):
    """Lists are float32 buffers, and numbers are sizes."""
    columns = [(tuple(x), "float", "") if isinstance(x, list) else ((), "Scalar", str(x)) for x in arguments]
    return Call(f"triton_{name}_3", *zip(*columns, strict=True))


@pytest.mark.parametrize(
    ("kernel", "elements"),
    [
        (call("poi_fused_add", X, ROW, X, N), 2 * N + 512),
        (call("poi_fused_add", X, ROW, X, 7, N), 2 * N + 512),  # with a dynamic size
        (call("poi_fused_add_clone", X, ROW, X, 64, 512), 2 * N + 512),  # in two loops
        (call("poi_fused_addmm_relu", X, ROW, N), 2 * N + 512),  # in place, since the bias is no output
        (call("poi_fused_cat", [64, 500], [64, 12], X, N), 2 * N),
        (call("poi_fused_native_dropout", [7], X, X, 2, N), 2 * N + 7),
        (call("red_fused_mean_mul_pow_rsqrt", X, ROW, X, 64, 512), 2 * N + 512),
        (call("per_fused_sum", X, COLUMN, 64, 512), N + 64),
        (call("per_fused__softmax", X, 64, 512), 2 * N),
        (call("per_fused__softmax_add_mul", X, ROW, 64, 512), 2 * N + 512),
        (call("per_fused_native_layer_norm", X, ROW, ROW, 64, 512), 2 * N + 1024),
        (call("per_fused_sum", X, ROW, 512, 64), N + 512),  # along the other axis
        (call("per_fused_mean", COLUMN, X, 64, 512), N + 64),
        (call("poi_fused_add_t", ROW, X, X, 64, 512), 2 * N + 512),  # the bias is as long as the last loop
        (call("poi_fused_native_dropout", X, X, [1], 0, N), 2 * N + 1),  # the first may be written only
        (call("poi_fused_gelu", X, N), 2 * N),
        (call("poi_fused_mul_ones_tril", X, N), N),
    ],
)
def test_whole_buffers_give_bytes_and_no_flops(kernel, elements):
    assert cost_of(kernel) == Cost(None, 4 * elements)


@pytest.mark.parametrize(
    "kernel",
    [
        call("poi_fused_embedding", [64], [32, 512], X, N),
        call("poi_fused_index_put", [64], X, X, N),
        call("poi_fused_mul_slice", X, [16, 512], X, N),
        call("poi_fused_mul", [64, 1536], X, N),  # a view that the name does not show
        call("poi_fused_mul", [64, 1536], X, 3, N),
        call("poi_fused_mul", X, [40, 512], X, N),
        call("poi_fused_copy", X, [4096, 512], N),
        call("poi_fused", X, X, N),
        call("poi_fused_add", X, X),
        call("poi_fused__to_copy", X, N),
        call("poi_fused_add", N),
        call("red_fused_sum", [64, 1536], COLUMN, 64, 512),
        call("red_fused_mm", X, [512, 512], X, 64, 512, 512),
        call("tem_fused_mm", X, X, N),
        call("for_fused", X, X),
        Call("triton_poi_fused_add_0"),
    ],
)
def test_bytes_are_unknown_where_shapes_do_not_tell_what_is_touched(kernel):
    assert cost_of(kernel) == Cost()


def test_a_buffer_that_is_changed_in_place_takes_cache_once():
    kernel = call("per_fused__softmax", X, 64, 512)
    assert data_bytes(kernel, cost_of(kernel)) == 4 * N


def test_the_calls_of_a_real_capture(shared):
    events = json.loads(igzip.decompress((shared / "serving/vllm_piecewise.capture.json.gz").read_bytes()))
    found = {
        e["name"]: cost_of(Call(e["name"], *map(e["args"].get, ("Input Dims", "Input type", "Concrete Inputs")))).bytes
        for e in events["traceEvents"]
        if e.get("cat") == "cpu_op" and e["name"].startswith("triton_")
    }
    assert found == {
        "triton_poi_fused_0": None,
        "triton_poi_fused_constant_pad_nd_moe_forward_0": 2 * 8192 * (2880 + 3072),
        "triton_poi_fused__to_copy_1": (4 + 2) * 131072 * 64,
    }


def test_a_compiled_kernel_has_a_share_of_peak_and_leaves_products_their_flops(tmp_path):
    side = [4096, 4096]
    calls = [
        Call("aten::mm", (side, side), ("float", "float"), ("", "")),
        call("red_fused_mm", [4096], side, [4096], 4096, 4096),
        call("poi_fused_add", side, side, side, 4096**2),
    ]
    events = []
    for i, (c, us) in enumerate(zip(calls, (10000, 100, 200), strict=True), 1):
        at, ids = {"ph": "X", "pid": 1, "tid": 1}, {"correlation": i, "device": 0, "stream": 7}
        shapes = {"Input Dims": c.dims, "Input type": c.types, "Concrete Inputs": c.values}
        events += [
            at | {"cat": "cpu_op", "name": c.name, "ts": 10 * i, "dur": 5, "args": shapes},
            at | {"cat": "cuda_driver", "name": "cuLaunchKernel", "ts": 10 * i + 1, "dur": 2, "args": ids},
            at | {"cat": "kernel", "name": c.name.replace("aten::", "sge"), "ts": 20000 * i, "dur": us, "args": ids},
        ]
    path, gpus = tmp_path / "profile.json", [{"id": 0, "name": "NVIDIA A100-SXM4-40GB"}]
    path.write_text(json.dumps({"deviceProperties": gpus, "traceEvents": events}))
    summary = tracegen.predict(path).summary
    _, added, product = summary["operators"]
    assert (added["flops"], added["tflops"], added["bytes"], added["bound"]) == (None, None, 12 * 4096**2, "memory")
    assert added["share_of_peak"] == pytest.approx(12 * 4096**2 / 200_000 / 1555, 1e-4)
    assert product["l1"] == "matmul" and product["gb_per_s"]
    classes = [(row["l1"], row["time_ns"], row["flops"], row["tflops"]) for row in summary["efficiency"]["classes"]]
    assert classes == [("matmul", 10_100_000, 2 * 4096**3, 13.7439), ("elementwise", 200_000, None, None)]
    assert summary["efficiency"]["covered_ns"] == 10_300_000
    assert any("torch.compile" in note for note in summary["efficiency"]["notes"])
