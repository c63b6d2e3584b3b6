"""One operation for each of the 73 classes."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from tracegen.workloads.ops import makers as m
from tracegen.workloads.ops.makers import Maker, along, call, features, near_one, normal


@dataclass(frozen=True)
class Operation:
    """The PyTorch operation that stands for one L2 class, and the shapes that it accepts."""

    l2: str
    families: tuple[str, ...]
    """The families of shapes that it accepts, as keys of `shapes.FAMILIES`."""
    make: Maker
    """Builds the operation for any shape of those families whose axes, except the batch, are all at least 2."""


_ACTIVATIONS = "elu gelu hardsigmoid hardswish hardtanh leaky_relu mish relu selu sigmoid softplus softsign tanh"

_BY_FAMILIES: dict[tuple[str, ...], dict[str, Maker]] = {
    ("tokens", "images"): {
        **{f"activation_{name}": call(getattr(F, name)) for name in _ACTIVATIONS.split()},
        "activation_swish": call(F.silu),
        "activation_other": call(F.logsigmoid),
        "normalization_frobeniusnorm": call(lambda x: x / torch.linalg.vector_norm(x)),
        "normalization_l1norm": along(F.normalize, p=1),
        "normalization_l2norm": along(F.normalize, p=2),
        "softmax_softmax": along(torch.softmax),
        "softmax_log_softmax": along(torch.log_softmax),
        "softmax_logsumexp": along(torch.logsumexp),
        **{
            f"reduction_{name}": along(getattr(torch, name))
            for name in ("argmax", "argmin", "cumsum", "max", "mean", "min", "sum")
        },
        "reduction_cumprod": along(torch.cumprod, near_one),
        "reduction_prod": along(torch.prod, near_one),
        "loss_hinge": call(F.hinge_embedding_loss, normal, m.signs),
        "loss_huber": call(F.huber_loss, normal, normal),
        "loss_mse": call(F.mse_loss, normal, normal),
        "elementwise_add": call(torch.add, normal, normal),
        "elementwise_bias_add": call(torch.add, normal, m.broadcast_features),
        "elementwise_cast": m.cast,
        "elementwise_clamp": call(torch.clamp, min=-0.5, max=0.5),
        "elementwise_div": call(torch.div, normal, near_one),
        "elementwise_mul": call(torch.mul, normal, normal),
        "elementwise_residual_add": call(torch.add, normal, normal),
        "elementwise_scalar_multiplication": call(lambda x: x * 0.125),
        "elementwise_scaling": call(torch.mul, normal, m.broadcast_features),
        "elementwise_sub": call(torch.sub, normal, normal),
        "memory_movement_copy": m.copy,
        "memory_movement_gather": along(lambda x, index, dim: x.gather(dim, index), normal, m.positions),
        "memory_movement_scatter": along(
            lambda out, index, x, dim: out.scatter_(dim, index, x), normal, m.positions, normal
        ),
        "memory_movement_transpose": m.transpose,
        "other_dropout": call(F.dropout, p=0.1),
        "other_misc": along(torch.sort),
    },
    ("tokens",): {
        "matmul_matvec": m.matvec,
        "normalization_layernorm": call(lambda x, w, b: F.layer_norm(x, w.shape, w, b), normal, features, features),
        "normalization_rmsnorm": call(lambda x, w: F.rms_norm(x, w.shape, w), normal, features),
        "loss_cross_entropy": m.cross_entropy,
        "loss_kldiv": call(F.kl_div, m.log_probabilities, m.probabilities, reduction="batchmean"),
        "loss_triplet_margin": call(F.triplet_margin_loss, normal, normal, normal),
        "memory_movement_embedding": m.embedding,
    },
    ("images",): {
        "conv_conv2d_depthwise": m.conv(F.conv2d, 3, depthwise=True),
        "conv_conv2d_pointwise": m.conv(F.conv2d, 1),
        "conv_conv2d_standard": m.conv(F.conv2d, 3),
        "conv_convtranspose2d": m.upconv(F.conv_transpose2d, 4),
        "normalization_batchnorm": call(
            lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True), normal, features, features
        ),
        "normalization_groupnorm": call(
            lambda x, w, b: F.group_norm(x, math.gcd(32, len(w)), w, b), normal, features, features
        ),
        "normalization_instancenorm": call(F.instance_norm),
        "pooling_avg_pool": call(F.avg_pool2d, kernel_size=3, stride=2, padding=1),
        "pooling_global_avg_pool": call(F.adaptive_avg_pool2d, output_size=1),
        "pooling_max_pool": call(F.max_pool2d, kernel_size=3, stride=2, padding=1),
    },
    ("signals",): {
        "conv_conv1d_standard": m.conv(F.conv1d, 3),
        "conv_convtranspose1d": m.upconv(F.conv_transpose1d, 4),
    },
    ("volumes",): {
        "conv_conv3d_standard": m.conv(F.conv3d, 3),
        "conv_convtranspose3d": m.upconv(F.conv_transpose3d, 2),
    },
    ("products",): {"matmul_gemm": m.gemm},
    ("heads",): {
        "matmul_bmm": m.bmm,
        "attention_scaled_dot_product": call(F.scaled_dot_product_attention, normal, normal, normal),
    },
}

OPERATIONS: dict[str, Operation] = {
    l2: Operation(l2, families, make) for families, makers in _BY_FAMILIES.items() for l2, make in makers.items()
}
