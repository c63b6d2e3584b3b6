import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracegen.labels.aten import RULES
from tracegen.labels.call import Call
from tracegen.labels.operators import label_calls, rule_for
from tracegen.labels.taxonomy import L2, PARENT, UNLABELLED, label_named


def op(name, *args):
    """A tuple is a float tensor's shape, a dict maps a tensor's type to its shape, None is absent."""
    dims, types, values = [], [], []
    for arg in args:
        arg = {"float": arg} if isinstance(arg, tuple) else arg
        is_tensor = isinstance(arg, dict)
        scalar = "" if arg is None else "ScalarList" if isinstance(arg, list) else "Scalar"
        dims.append(next(iter(arg.values())) if is_tensor else ())
        types.append(next(iter(arg)) if is_tensor else scalar)
        values.append("" if is_tensor or arg is None else str(arg))
    return Call(f"aten::{name}", tuple(dims), tuple(types), tuple(values))


def name_of(*calls):
    return label_calls(calls)[0].name


X = (2, 8, 7, 7)
SETTINGS = (None, [1, 1], [0, 0], [1, 1])


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (op("relu_"), "activation_relu"),
        (op("threshold_backward"), "activation_relu"),
        (op("threshold", X, 0.5, 2), "activation_other"),
        (op("elu_backward", X, 1.67, 1.0507009873554805), "activation_selu"),
        (op("native_layer_norm_backward"), "normalization_layernorm"),
        (op("_fused_rms_norm_backward"), "normalization_rmsnorm"),
        (op("miopen_batch_norm"), "normalization_batchnorm"),
        (op("_log_softmax_backward_data"), "softmax_log_softmax"),
        (op("max_pool2d_with_indices_backward"), "pooling_max_pool"),
        (op("_scaled_dot_product_cudnn_attention_backward"), "attention_scaled_dot_product"),
        (op("embedding_dense_backward"), "memory_movement_embedding"),
        (op("nll_loss_forward"), "loss_cross_entropy"),
        (op("_foreach_div_.ScalarList"), "elementwise_div"),
        (op("_fused_adamw_"), "elementwise"),
        (op("__iand__"), "elementwise"),
        (op("pow", X, 2), "elementwise"),
        (op("zero_", X), "memory_movement"),
        (op("native_dropout_backward"), "other_dropout"),
        (op("mm"), "matmul_gemm"),
        (op("addmm", (4,), (1, 8), (8, 4)), "matmul_matvec"),
        (op("matmul"), "matmul"),
        (op("matmul", (2, 4, 8), (8, 4)), "matmul_gemm"),
        (op("matmul", (2, 4, 8), (2, 8, 4)), "matmul_bmm"),
        (op("matmul", (4, 8), (8,)), "matmul_matvec"),
        (op("matmul", (4, 8), (8, 1)), "matmul_matvec"),
        (op("linear", (4, 1), (8, 1)), "matmul_gemm"),
        (op("conv2d"), "conv"),
        (op("conv2d", X, (4, 8, 3, 3)), "conv_conv2d_standard"),
        (op("conv2d", (2, 1, 7, 7), (4, 1, 3, 3)), "conv_conv2d_standard"),
        (op("conv2d", X, (8, 1, 3, 3)), "conv_conv2d_depthwise"),
        (op("cudnn_convolution", X, (4, 8, 1, 1)), "conv_conv2d_pointwise"),
        (op("convolution", X, (8, 4, 3, 3)), "conv"),
        (op("convolution", X, (8, 4, 3, 3), *SETTINGS, True), "conv_convtranspose2d"),
        (op("convolution_backward"), "conv"),
        (op("convolution_backward", X, X, (8, 1, 3, 3), *SETTINGS, False), "conv_conv2d_depthwise"),
        (op("convolution_backward", X, X, (8, 8, 3, 3), *SETTINGS, True), "conv_convtranspose2d"),
        (op("convolution_backward", (2, 4, 9), (2, 8, 9), (4, 8, 3)), "conv_conv1d_standard"),
        (op("adaptive_avg_pool2d"), "pooling"),
        (op("adaptive_avg_pool2d", X, [1, 1]), "pooling_global_avg_pool"),
        (op("_adaptive_avg_pool2d_backward", (2, 8, 3, 3), X), "pooling_avg_pool"),
        (op("avg_pool2d", X, [7]), "pooling_global_avg_pool"),
        (op("avg_pool2d", X, [7, 7], [1, 1], [3, 3]), "pooling_avg_pool"),
        (op("add"), "elementwise"),
        (op("add", X, X, 1), "elementwise_add"),
        (op("add", X, 3, 1), "elementwise_add"),
        (op("add_", X, (8, 1, 1), 1), "elementwise_bias_add"),
        (op("mul"), "elementwise"),
        (op("mul", X, X), "elementwise_mul"),
        (op("mul", (7,), X), "elementwise_scaling"),
        (op("mul", X, {"double": ()}), "elementwise_scalar_multiplication"),
        (op("_foreach_mul_", {"TensorList": ()}, 0.9), "elementwise_scalar_multiplication"),
        (op("max"), "reduction"),
        (op("max", X, X), "elementwise"),
        (op("min", X, 1, False), "reduction_min"),
        (op("linalg_vector_norm"), "normalization"),
        (op("linalg_vector_norm", X, 1, [1]), "normalization_l1norm"),
        (op("linalg_vector_norm", X, 2.0, [1]), "normalization_l2norm"),
        (op("linalg_vector_norm", X, 2, None), "normalization_frobeniusnorm"),
        (op("linalg_vector_norm", X, float("inf")), "reduction"),
        (op("copy_"), "memory_movement"),
        (op("copy_", X, X), "memory_movement_copy"),
        (op("copy_", X, {"c10::Half": X}), "elementwise_cast"),
        (op("_to_copy", X, 5), "elementwise_cast"),
        (op("_to_copy", X, None), "memory_movement_copy"),
        (op("to", X, None, 5, False, False, None), "elementwise_cast"),
        (op("permute_copy"), "memory_movement_transpose"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_one_operator(call, expected):
    assert label_calls([call]) == (label_named(expected), call.name)


def test_the_outermost_operator_with_a_rule_decides():
    assert label_calls([op("selu"), op("elu")]) == (label_named("activation_selu"), "aten::selu")
    assert name_of(op("instance_norm"), op("batch_norm")) == "normalization_instancenorm"
    assert name_of(op("scaled_dot_product_attention"), op("bmm")) == "attention_scaled_dot_product"
    assert label_calls([Call("AddmmBackward0"), op("sum")]) == (label_named("reduction_sum"), "aten::sum")


def test_inner_operators_are_evidence():
    assert name_of(op("linear"), op("addmm")) == "matmul_gemm"
    assert name_of(op("adaptive_avg_pool2d"), op("mean")) == "pooling_global_avg_pool"
    assert name_of(op("max"), op("maximum")) == "elementwise"
    assert name_of(op("to"), op("copy_", X, {"int": X})) == "elementwise_cast"


@pytest.mark.parametrize("name", ["_native_multi_head_attention", "lstm", "_cudnn_rnn", "einsum"])
def test_wrappers_leave_the_choice_to_what_they_hold(name):
    assert label_calls([op(name)]) == (UNLABELLED, "")
    assert name_of(op(name), op("bmm")) == "matmul_bmm"


@pytest.mark.parametrize(
    "names",
    [[], ["relu"], ["vllm::add"], ["c10d::allreduce_", "aten::copy_"], ["aten::mm", "record_param_comms"]],
)
def test_unknown_operators_and_collectives_are_unlabelled(names):
    assert label_calls([Call(name) for name in names]) == (UNLABELLED, "")


def test_every_rule_names_a_class_and_can_be_reached():
    for stem, rule in RULES.items():
        assert rule_for(f"aten::{stem}") == rule
        assert name_of(op(stem))


def test_the_docs_list_every_class():
    text = (Path(__file__).parents[2] / "docs/reference.md").read_text()
    table = text[text.index("## Classes") : text.index("## Channels")]
    for name in L2:
        assert f"`{name.removeprefix(label_named(name)._replace(l2=-1).name + '_')}`" in table, name


def test_the_operators_of_real_models_have_rules(shared):
    logs = (shared / "workloads/operator_logs").rglob("*.txt")
    names = {name for log in logs for name in re.findall(r"Operator: aten\.(\w+)", log.read_text())}
    launch_nothing = "_unsafe_view split split_with_sizes unbind unsqueeze_ new_empty new_empty_strided"
    others = "_sparse_coo_tensor_with_dims_and_tensors _cudnn_rnn _cudnn_rnn_backward"
    assert {name for name in names if not rule_for(f"aten::{name}")} == {
        *launch_nothing.split(),
        *others.split(),
    }


@given(
    st.lists(st.recursive(st.integers(-1, 3), lambda inner: st.lists(inner, max_size=5)), max_size=4),
    st.lists(st.sampled_from(["float", "int", "Scalar", "TensorList", ""]), max_size=4),
    st.lists(st.sampled_from(["", "2", "nan", "[1, 1]", "[]", "True", "False", "x"]), max_size=9),
)
def test_any_arguments_give_a_consistent_label(dims, types, values):
    for stem in (stem for stem, rule in RULES.items() if callable(rule)):
        for name in (stem, f"{stem}_backward"):
            label, _ = label_calls([Call(f"aten::{name}", tuple(dims), tuple(types), tuple(values))])
            assert label.l1 >= 0 and (label.l2 < 0 or PARENT[label.l2] == label.l1)
