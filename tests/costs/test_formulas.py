"""The formulas, on calls that the PyTorch profiler records from meta tensors."""

import json

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from tracegen.costs import attention, convolutions, pointwise, products, reductions
from tracegen.costs.operators import cost_of, worker
from tracegen.costs.tensors import Cost
from tracegen.labels.call import Call

aten = torch.ops.aten
HALF, FP8, LONG = torch.float16, torch.float8_e4m3fn, torch.int64


def t(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def size(*values):
    tensors = [x for value in values for x in (value if isinstance(value, list | tuple) else [value])]
    return sum(x.numel() * x.element_size() for x in tensors if isinstance(x, torch.Tensor))


@pytest.fixture
def recorded(tmp_path):
    """Runs an operator, and returns the outermost call that the profiler recorded, with the result."""

    def run(operator, *arguments, **options):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
            result = operator(*arguments, **options)
        profile.export_chrome_trace(str(tmp_path / "trace.json"))
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        event = min((e for e in events if e.get("cat") == "cpu_op"), key=lambda e: e["args"]["External id"])
        fields = (tuple(event["args"][key]) for key in ("Input Dims", "Input type", "Concrete Inputs"))
        return Call(event["name"], *fields), result

    return run


def counted(operator, *arguments, **options):
    with FlopCounterMode(display=False) as counter:
        operator(*arguments, **options)
    return counter.get_total_flops()


CONVOLUTIONS = [
    # input, weight, bias, stride, padding, dilation, transposed, output padding, groups
    (t(2, 6, 31), t(8, 6, 3), t(8), [2], [1], [1], False, [0], 1),
    (t(2, 6, 17, 19), t(8, 3, 3, 5), None, [2, 1], [1, 2], [1, 2], False, [0, 0], 2),
    (t(2, 6, 9, 9), t(6, 1, 3, 3), None, [1], [1], [1], False, [0], 6),
    (t(1, 4, 7, 8, 9), t(5, 4, 3, 3, 3), t(5), [1, 2, 2], [1, 1, 1], [1, 1, 1], False, [0, 0, 0], 1),
    (t(2, 6, 9, 9), t(6, 4, 3, 3), t(8), [2, 2], [1, 1], [1, 2], True, [1, 0], 2),
    (t(2, 6, 9), t(6, 4, 4), None, [2], [1], [1], True, [0], 1),
]


@pytest.mark.parametrize(
    ("operator", "arguments"),
    [
        (aten.mm, (t(3, 5), t(5, 7))),
        (aten.addmm, (t(7), t(3, 5), t(5, 7))),
        (aten.bmm, (t(2, 3, 5, dtype=HALF), t(2, 5, 7, dtype=HALF))),
        (aten.baddbmm, (t(2, 3, 7), t(2, 3, 5), t(2, 5, 7))),
        (aten.matmul, (t(4, 1, 3, 5), t(2, 5, 7))),
        (aten.linear, (t(4, 3, 5), t(7, 5), t(7))),
        *((aten.convolution, arguments) for arguments in CONVOLUTIONS),
    ],
)
def test_flops_are_pytorchs_and_bytes_are_the_inputs_and_the_output(recorded, operator, arguments):
    call, result = recorded(operator, *arguments)
    assert cost_of(call)[:2] == (counted(operator, *arguments), size(*arguments, result))


@pytest.mark.parametrize(
    ("operator", "arguments", "multiply_adds"),
    [
        (aten.mv, (t(3, 5), t(5)), 15),
        (aten.addmv, (t(3), t(3, 5), t(5)), 15),
        (aten.dot, (t(5), t(5)), 5),
        (aten.matmul, (t(5), t(2, 5, 7)), 70),
        (aten.addbmm, (t(3, 7), t(2, 3, 5), t(2, 5, 7)), 210),
        (aten._int_mm, (t(32, 8, dtype=torch.int8), t(8, 16, dtype=torch.int8)), 4096),
        (aten.mm.dtype, (t(3, 5, dtype=HALF), t(5, 7, dtype=HALF), torch.float32), 105),
    ],
)
def test_products_that_pytorch_does_not_count(recorded, operator, arguments, multiply_adds):
    call, result = recorded(operator, *arguments)
    assert cost_of(call)[:2] == (2 * multiply_adds, size(*arguments, result))


def test_a_scaled_product_writes_its_out_dtype_and_an_addend_times_zero_is_not_read(recorded):
    a, b = t(32, 64, dtype=FP8), t(16, 64, dtype=FP8).t()
    call, result = recorded(aten._scaled_mm, a, b, t(), t(), out_dtype=torch.bfloat16)
    assert cost_of(call) == (2 * 32 * 64 * 16, size(a, b, result), "float8_e4m3fn")
    assert cost_of(recorded(aten.addmm, t(3, 7), t(3, 5), t(5, 7), beta=0)[0]).bytes == 4 * (15 + 35 + 21)


@pytest.mark.parametrize("mask", [[True, True, True], [True, False, False], [False, True, False]])
@pytest.mark.parametrize("forward", CONVOLUTIONS)
def test_each_gradient_of_a_convolution_costs_as_much_as_the_convolution(recorded, forward, mask):
    x, weight, _, *rest = forward
    y = aten.convolution(*forward)
    arguments = (y, x, weight, [y.shape[1]], *rest, mask)
    cost = cost_of(recorded(aten.convolution_backward, *arguments)[0])
    assert cost.flops == sum(mask[:2]) * counted(aten.convolution, *forward)
    assert cost.bytes == size(y) + sum(mask[:2]) * size(x, weight) + mask[2] * 4 * y.shape[1]
    if rest[-1] == 1:  # PyTorch ignores the groups in a weight's gradient
        assert cost.flops == counted(aten.convolution_backward, *arguments)


def test_a_strided_convolution_reads_only_what_its_filter_covers(recorded):
    call, result = recorded(aten.convolution, t(1, 4, 8, 8), t(2, 4, 1, 1), None, [2], [0], [1], False, [0], 1)
    assert cost_of(call).bytes == size(t(1, 4, 4, 4), t(2, 4, 1, 1), result)


def attention_arguments(operator, heads_first, causal, queries=24, keys=40, shared_heads=4):
    """Arguments by the names in the operator's schema."""
    q, k = t(2, 4, queries, 16, dtype=HALF), t(2, shared_heads, keys, 16, dtype=HALF)
    q, k = (x if heads_first else x.transpose(1, 2) for x in (q, k))
    named = {"query": q, "key": k, "value": k, "is_causal": causal, "custom_mask_type": int(causal)}
    named |= {"grad_out": q, "grad_out_": q, "out": q, "max_q": queries, "max_k": keys, "dropout_p": 0.0}
    named |= {"max_seqlen_q": queries, "max_seqlen_k": keys, "grad_input_mask": [True, True, True, False]}
    by_type = {"Tensor": t(0), "bool": False}
    needed = [a for a in operator.default._schema.arguments if a.name in named or not a.has_default_value()]
    return {a.name: named.get(a.name, by_type.get(str(a.type))) for a in needed}


@pytest.mark.parametrize("name", [name for name in attention.FORMULAS if "::" not in name])
def test_attention_has_pytorchs_flops_less_those_that_a_causal_mask_saves(recorded, name):
    operator, heads_first, backward = getattr(aten, name), "scaled" in name, "backward" in name

    def cost(**options):
        return cost_of(recorded(operator, **attention_arguments(operator, heads_first, **options))[0])

    like = aten._scaled_dot_product_flash_attention_backward if backward else aten._scaled_dot_product_flash_attention
    full = counted(like, **attention_arguments(like, True, False))
    assert cost(causal=False) == (full, (1 + backward) * 2 * 2 * 4 * 16 * (2 * 24 + 2 * 40), "float16")
    grouped = cost(causal=False, shared_heads=2)
    assert (grouped.flops, grouped.bytes) == (full, (1 + backward) * 2 * 2 * 16 * (4 * 2 * 24 + 2 * 2 * 40))
    for queries, keys in ((24, 40), (40, 24), (24, 24)):
        kept = torch.ones(queries, keys).tril(keys - queries if "flash" in name else 0).sum().item()
        assert cost(causal=True, queries=queries, keys=keys).flops == full // (24 * 40) * kept


def test_attention_over_packed_sequences_or_a_sliding_window_has_unknown_flops(recorded):
    operator = aten._flash_attention_forward
    arguments = attention_arguments(operator, heads_first=False, causal=True)
    assert cost_of(recorded(operator, **arguments, window_size_left=8, window_size_right=0)[0]).flops is None
    packed = {name: t(48, 4, 16, dtype=HALF) for name in ("query", "key", "value")}
    packed |= {name: t(3, dtype=torch.int32) for name in ("cum_seq_q", "cum_seq_k")}
    assert cost_of(recorded(operator, **arguments | packed)[0]) == Cost()


IMAGE = t(2, 3, 11, 12)


@pytest.mark.parametrize(
    ("operator", "arguments", "flops"),
    [
        (aten.add, (t(4, 1, 6), t(5, 1)), 120),
        (aten.add_, (t(4, 6, dtype=HALF), t(6)), 24),
        (aten.mul, (t(4, 6, dtype=HALF), t(4, 6, dtype=torch.bfloat16)), 24),
        (torch.mul, (t(4, 6, dtype=HALF), 0.5), 24),
        (torch.mul, (t(4, 6, dtype=LONG), 0.5), 24),
        (torch.add, (t(4, 6, dtype=torch.int32), 1), 0),
        (aten.div, (t(6, dtype=LONG), t(6, dtype=LONG)), 6),
        (aten.gt, (t(4, 6), 0), 24),
        (aten.where, (t(6, dtype=torch.bool), t(4, 6, dtype=HALF), t(4, 1, dtype=HALF)), 24),
        (aten.max, (t(4, 6), t(6)), 24),
        (aten.gelu_backward, (t(4, 6), t(4, 6)), 24),
        (aten.native_dropout, (t(4, 6), 0.5, True), 24),
        (aten.sum, (t(4, 5, 6), [0, -1]), 120),
        (aten.sum, (t(4, 6, dtype=torch.bool),), 0),
        (aten.max, (t(4, 6), 1), 24),
        (aten.argmax, (t(4, 6),), 24),
        (aten.linalg_vector_norm, (t(4, 6), 2, [1]), 24),
        (aten.cumsum, (t(4, 6), 1), 24),
        (aten._softmax, (t(4, 6, dtype=HALF), 1, True), 24),
        (aten._softmax_backward_data, (t(4, 6), t(4, 6), 1, torch.float32), 24),
        (aten.max_pool2d_with_indices, (IMAGE, [3], [2], [1], [1], True), 792),
        (aten.avg_pool2d, (IMAGE, [2, 3]), 792),
        (aten._adaptive_avg_pool2d, (IMAGE, [2, 3]), 792),
        (aten.upsample_bilinear2d, (IMAGE, [20, 30], False), 3600),
    ],
)
def test_memory_bound_operators_move_their_inputs_and_outputs_once(recorded, operator, arguments, flops):
    call, result = recorded(operator, *arguments)
    assert cost_of(call) == (flops, size(*arguments, result), None)


@pytest.mark.parametrize(
    ("operator", "arguments", "moved"),
    [
        (aten.copy_, (t(4, 6, dtype=HALF), t(6)), 24 * 2 + 6 * 4),
        (aten.fill_, (t(4, 6), 1), 24 * 4),
        (aten.native_layer_norm, (t(4, 6), [6], t(6), t(6), 1e-5), (2 * 24 + 12) * 4),
        (aten.native_batch_norm, (IMAGE, t(3), t(3), None, None, True, 0.1, 1e-5), (2 * 792 + 6) * 4),
        (aten.embedding, (t(1000, 8), t(2, 5, dtype=LONG)), 10 * 8 + 2 * 80 * 4),
        (aten.index_select, (t(4, 1000), 1, t(5, dtype=LONG)), 5 * 8 + 2 * 20 * 4),
        (aten.index_select, (t(2, 8), 0, t(100, dtype=LONG)), 100 * 8 + (16 + 800) * 4),
        (aten.gather, (t(4, 1000), 1, t(4, 2, dtype=LONG)), 8 * 8 + 2 * 8 * 4),
        (aten.scatter_add_, (t(1000), 0, t(8, dtype=LONG), t(8)), 8 * 8 + 3 * 8 * 4),
        (aten.cat, ([t(4, 6), t(2, 6)],), 2 * 36 * 4),
        (aten._foreach_add_, ([t(4), t(6)], [t(4), t(6)]), 3 * 10 * 4),
    ],
)
def test_operators_that_touch_only_a_part_of_their_arguments(recorded, operator, arguments, moved):
    assert cost_of(recorded(operator, *arguments)[0], list_width=4).bytes == moved


def test_what_the_profile_lacks_stays_unknown(recorded):
    image, weight = t(2, 4, 8, 8), t(4, 4, 3, 3)
    for operator, *arguments in (
        (aten.convolution, image, weight, None, [1], [1], [1], False, [0], 1),
        (aten.convolution_backward, image, image, weight, [0], [1], [1], [1], False, [0], 1, [True, True, False]),
        (aten.sum, image, [1]),
        (aten.avg_pool2d, image, [2]),
    ):
        call = recorded(operator, *arguments)[0]
        assert cost_of(call).bytes
        assert cost_of(Call(call.name, call.dims, call.types)) == cost_of(Call(call.name)) == Cost()
    assert cost_of(recorded(aten.cat, [image, image])[0]) == Cost()
    assert cost_of(recorded(F.grid_sample, image, t(2, 3, 3, 2), align_corners=False)[0]) == Cost()
    assert cost_of(Call("aten::mm", ((3, 5), (5, 7)))) == (210, None, "")


@pytest.mark.parametrize("dims", [((3, 5), (6, 7)), ((3, -5), (-5, 7)), ((2**62, 5), (5, 7)), ((2, 3, 5), (5, 7)), ()])
def test_impossible_shapes_have_no_cost(dims):
    assert cost_of(Call("aten::mm", dims, ("float", "float"))) == Cost()


NAMES = [
    name if "::" in name else f"aten::{name}"
    for table in (
        *(module.FORMULAS for module in (attention, convolutions, pointwise, products, reductions)),
        *(products.WRAPPERS, pointwise.LISTS, convolutions.GRADIENTS),
    )
    for name in table
]
SIZES = st.lists(st.sampled_from([1, 1, 2, 2, 2, 2, 0, -1, 2**62]), max_size=5).map(tuple)
ARGUMENT = st.one_of(
    st.tuples(SIZES, st.sampled_from(["float", "c10::Half", "long int", "bool", "odd"]), st.just("")),
    st.tuples(
        st.lists(SIZES, max_size=2).map(tuple) | st.just(7), st.sampled_from(["TensorList", "float"]), st.just("")
    ),
    st.tuples(
        st.just(()),
        st.sampled_from(["Scalar", "ScalarList", ""]),
        st.sampled_from(
            ["", "0", "1", "-7", "nan", "[]", "[0]", "[1]", "[2, 2]", "True", "False", "[True, True, False]"]
        ),
    ),
)


@settings(max_examples=150)
@given(st.lists(ARGUMENT, max_size=12), st.integers(0, 12))
def test_no_arguments_crash_a_formula_or_give_a_negative_cost(arguments, typed):
    dims, types, values = zip(*arguments, strict=True) if arguments else ((), (), ())
    for name in NAMES:
        for kinds in (types, types[:typed]):
            call, parent = Call(name, dims, kinds, values), Call(name.rpartition("_")[0], dims, kinds)
            assert all(amount is None or amount >= 0 for amount in cost_of(call, parent, 2)[:2])


@pytest.mark.parametrize(
    ("nested", "depth"),
    [
        ("linear addmm copy_", 1),
        ("conv2d convolution _convolution cudnn_convolution", 1),
        ("bmm bmm", 1),
        ("addmm matmul mm", 2),
        ("relu clamp_min", 0),
        ("to _to_copy copy_", 2),
        ("argsort sort", 1),
    ],
)
def test_the_operator_that_does_the_work(nested, depth):
    assert worker([f"aten::{name}" for name in nested.split()]) == depth
