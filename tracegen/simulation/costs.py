"""Which kernels an ATen operator launches, from its arithmetic and its tensors alone."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from tracegen.costs.attention import PRODUCTS
from tracegen.costs.convolutions import implicit_product
from tracegen.costs.products import Product, product_of
from tracegen.labels.call import by_name
from tracegen.simulation import kernels as k
from tracegen.simulation.h100 import WARP, Kernel
from tracegen.simulation.kernels import Arithmetic, Op
from tracegen.simulation.torch_internals import Dispatched
from tracegen.workloads.base import tensors_in

_ARITHMETIC = by_name({
    "copy clone to_copy cat stack fill zero zeros ones full zeros_like ones_like full_like": (0, 0, 0),
    "add sub rsub mul neg abs sum mean prod cumsum cumprod avg_pool2d avg_pool3d": (1, 0, 0),
    "linalg_vector_norm": (1, 0, 0),
    "relu threshold clamp_min clamp_max maximum minimum amax amin where masked_fill": (0, 0, 1),
    "eq ne lt le gt ge": (0, 0, 1),
    "clamp hardtanh": (0, 0, 2),
    "max min argmax argmin max_pool2d_with_indices max_pool3d_with_indices": (0, 0, 4),
    "leaky_relu prelu_kernel": (1, 0, 1),
    "hardsigmoid": (2, 0, 2),
    "hardswish huber_loss smooth_l1_loss": (3, 0, 2),
    "div reciprocal sqrt rsqrt exp": (5, 1, 1),
    "sigmoid": (9, 2, 2),
    "silu softmax log_softmax": (10, 2, 2),
    "tanh": (9, 2, 3),
    "elu celu expm1 log log1p xlogy": (12, 1, 4),
    "gelu erf sin cos": (14, 1, 7),
    "sort topk": (0, 0, 40),
    "softplus log_sigmoid_forward log_sigmoid pow": (22, 2, 7),
    "mish": (30, 3, 9),
    "native_layer_norm native_batch_norm native_group_norm var std var_mean": (6, 0.25, 1),
    "native_dropout bernoulli uniform normal rand randn rand_like randn_like": (12, 0, 12),
})  # fmt: skip
_UNKNOWN = (2, 0, 1)

_NO_KERNEL = (
    "empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided", "resize", "set",
    "unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "reshape_alias",
    "sparse_coo_tensor_with_dims_and_tensors",
)  # fmt: skip
_READS_NOTHING = ("fill", "zero", "normal", "uniform", "new_zeros", "new_ones", "new_full")


def _cost(name: str) -> Arithmetic:
    return Arithmetic(*_ARITHMETIC.get(name, _UNKNOWN))


def _part(name: str, ins: list[Tensor], outs: list[Tensor]) -> Op:
    return Op(name, _cost(name), ins, outs)


def _axes(op: Op) -> tuple[int, bool]:
    """Return the number of elements along `dim`, and whether they are adjacent in memory."""
    x, dim = op.largest, op.args.get("dim")
    if dim is None or dim == [] or x.dim() == 0 or x.layout != torch.strided:
        return x.numel(), True
    dims = [dim] if isinstance(dim, int) else dim
    return math.prod(x.shape[d] for d in dims), any(x.stride(d) == 1 for d in dims)


def _sum(x: Tensor, outs: list[Tensor]) -> Kernel:
    return k.rows(_part("sum", [x], outs), x.numel() // outs[0].numel())


def _generic(op: Op) -> list[Kernel]:
    """Arithmetic on every element, and then a reduction if there are far fewer outputs than inputs."""
    if not op.ins or op.outs[0].numel() * WARP > op.largest.numel():
        return [k.pointwise(op)]
    return [k.pointwise(op._replace(outs=[op.largest])), _sum(op.largest, op.outs)]


def _logsumexp(op: Op) -> list[Kernel]:
    x, out = op.largest, op.outs[0]
    maximum, total = (k.rows(_part(name, op.ins, op.outs), *_axes(op)) for name in ("amax", "sum"))
    shifted = [k.pointwise(_part("sub", [x, out], [x])), k.pointwise(_part("exp", [x], [x]))]
    return [maximum, *shifted, total, *(k.pointwise(_part(name, [out], [out])) for name in ("log", "add"))]


def _channel_norm(op: Op) -> list[Kernel]:
    """One kernel computes mean and variance, unless running statistics are used, and another normalises."""
    x = op.largest
    apply = k.pointwise(op._replace(cost=Arithmetic(2, 0, 0), outs=[x]))
    if not op.args.get("training", op.args.get("train", "no_training" not in op.name)):
        return [apply]
    sets = x.shape[0] * op.args["group"] if "group" in op.args else x.shape[1]
    return [k.rows(Op("moments", op.cost, [x], op.outs[1:]), x.numel() // sets), apply]


def _pool(op: Op) -> list[Kernel]:
    sides = op.args.get("kernel_size")
    taps = math.prod(sides) if sides else op.ins[0].numel() / op.outs[0].numel()
    return [k.window(op, max(taps, 1))]


def _indices(op: Op) -> list[Tensor]:
    return tensors_in([op.args.get(name) for name in ("index", "indices", "target")])


def _gather(op: Op) -> list[Kernel]:
    count = op.args["target"].numel() if "target" in op.args else op.outs[0].numel()
    return [k.indexed(op, count, _indices(op), scatter=False, add=False)]


def _scatter(op: Op) -> list[Kernel]:
    sources = tensors_in([op.args.get(name) for name in ("src", "source", "values", "grad_output")])
    count = max(t.numel() for t in (*sources, *_indices(op)))
    add = op.backward or op.name.endswith(("add", "reduce")) or bool(op.args.get("accumulate"))
    return [k.indexed(op, count, _indices(op), scatter=True, add=add)]


def _matmul(op: Op) -> list[Kernel]:
    a, b = op.ins[1:3] if "add" in op.name else op.ins[:2]
    if a.layout != torch.strided or b.layout != torch.strided:
        return _gather(op)
    return [k.product(op._replace(ins=[a, b]), product_of(a.shape, b.shape), tf32=False)]


def _convolution(op: Op) -> list[Kernel]:
    """An implicit GEMM for each output, or a sliding window if it is depthwise; then a kernel for the bias."""
    x, weight, groups = op.args["input"], op.args["weight"], op.args["groups"]
    y = op.args["grad_output"] if op.backward else op.outs[0]
    sizes = implicit_product(x.shape, weight.shape, y.shape, groups, op.args["transposed"])
    taps, places = sizes.k, sizes.m
    depthwise = groups > 1 and weight.shape[1] == 1
    launched = []
    for out in op.outs:
        if out.dim() == 1:
            launched.append(_sum(y, [out]))
        elif depthwise and op.backward and out.shape == weight.shape:
            launched.append(k.rows(Op(op.name, Arithmetic(taps, 0, taps), [x, y], [out]), places, passes=taps))
        elif depthwise:
            share = places * weight.numel() / out.numel()
            launched.append(k.window(Op(op.name, Arithmetic(1, 0, 0), op.ins, [out]), share))
        else:
            kernel = k.product(op._replace(outs=[out]), sizes, tf32=True)
            launched.append(replace(kernel, alu=kernel.alu + places * (taps - weight.shape[1]) / 8))
    if op.args.get("bias") is not None:
        launched.append(k.pointwise(_part("add", [y, op.args["bias"]], [y])))
    return launched


def _attention(op: Op) -> list[Kernel]:
    """Two products, or five backward, around a softmax whose scores never reach memory."""
    query, keys = op.args["query"], op.args["key"].shape[-2]
    *batch, queries, depth = query.shape
    keys = max(keys // 2, 1) if op.args.get("is_causal") else keys
    sizes = Product(queries, depth, keys * sum(PRODUCTS[op.backward]), math.prod(batch))
    kernel = k.product(op, sizes, tf32=True)
    scores = math.prod(batch) * queries * keys
    return [replace(kernel, fma=kernel.fma + 4 * scores, xu=scores, alu=kernel.alu + 2 * scores)]


_RULES: dict[str, Callable[[Op], list[Kernel]]] = by_name({
    "sum nansum mean prod max min amax amin argmax argmin any all var std var_mean "
    "norm linalg_vector_norm": lambda op: [k.rows(op, *_axes(op))],
    "softmax log_softmax safe_softmax": lambda op: [k.rows(op, *_axes(op), passes=2)],
    "cumsum cumprod cummax cummin logcumsumexp sort topk": lambda op: [k.scan(op, *_axes(op))],
    "logsumexp": _logsumexp,
    "native_layer_norm fused_rms_norm": lambda op: [k.rows(op, math.prod(op.args["normalized_shape"]), passes=2)],
    "native_batch_norm native_batch_norm_legit native_batch_norm_legit_no_training cudnn_batch_norm "
    "native_group_norm": _channel_norm,
    "avg_pool2d avg_pool3d max_pool2d_with_indices max_pool3d_with_indices adaptive_avg_pool2d "
    "adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d": _pool,
    "gather index index_select embedding take nll_loss_forward nll_loss2d_forward": _gather,
    "scatter scatter_add scatter_reduce index_put index_add index_copy embedding_dense": _scatter,
    "mm bmm mv dot addmm addmv baddbmm addbmm scaled_mm int_mm": _matmul,
    "convolution": _convolution,
    "scaled_dot_product_efficient_attention scaled_dot_product_flash_attention "
    "scaled_dot_product_cudnn_attention": _attention,
})  # fmt: skip


def work_of(call: Dispatched) -> list[Kernel] | int:
    """Return the kernels that an operator call would launch on a GPU, or the byte count if it is a plain memcpy."""
    full = call.name.strip("_")
    name, backward, _ = full.partition("_backward")
    everything = tensors_in(call.arguments)
    written = call.outputs or (everything if call.in_place else [])
    outs = [t for t in written if t.is_meta and t.numel()]
    if not outs or call.is_view or name in _NO_KERNEL:
        return []
    ins = [t for t in everything if t.is_meta and t.numel()]
    if name in ("copy", "clone", "to_copy"):
        original, out = everything[-1], outs[0]
        alike = original.dtype == out.dtype and k.steps(original) == k.steps(out) and k.is_dense(out)
        if alike or not original.is_meta:
            return k.size(outs)
        ins = [original]
    elif name in _READS_NOTHING or name.endswith("_like"):
        ins = []
    if name == "log_sigmoid_forward":
        outs = outs[:1]  # its buffer is empty on CUDA
    if name == "div" and len(ins) == 1:
        name = "mul"  # by the reciprocal of the scalar
    cost = _cost(name)
    op = Op(full, cost._replace(fma=cost.fma + bool(backward)), ins, outs, call.arguments, bool(backward))
    filled = ins and all(t.numel() for t in everything if t.dim() > 1)
    return _RULES.get(name, _generic)(op) if filled else _generic(op)
