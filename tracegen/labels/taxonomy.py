"""KernelSight's classes, in its order."""

from typing import NamedTuple

from tracegen.system.errors import InputError

_CHILDREN = {
    "matmul": "bmm gemm matvec",
    "conv": "conv1d_standard conv2d_depthwise conv2d_pointwise conv2d_standard conv3d_standard "
    "convtranspose1d convtranspose2d convtranspose3d",
    "activation": "elu gelu hardsigmoid hardswish hardtanh leaky_relu mish other relu selu sigmoid "
    "softplus softsign swish tanh",
    "normalization": "batchnorm frobeniusnorm groupnorm instancenorm l1norm l2norm layernorm rmsnorm",
    "softmax": "log_softmax logsumexp softmax",
    "pooling": "avg_pool global_avg_pool max_pool",
    "reduction": "argmax argmin cumprod cumsum max mean min prod sum",
    "attention": "scaled_dot_product",
    "loss": "cross_entropy hinge huber kldiv mse triplet_margin",
    "elementwise": "add bias_add cast clamp div mul residual_add scalar_multiplication scaling sub",
    "memory_movement": "copy embedding gather scatter transpose",
    "other": "dropout misc",
}

L1: tuple[str, ...] = tuple(_CHILDREN)
L2: tuple[str, ...] = tuple(f"{l1}_{name}" for l1, names in _CHILDREN.items() for name in names.split())
PARENT: tuple[int, ...] = tuple(i for i, names in enumerate(_CHILDREN.values()) for _ in names.split())
"""The L1 index of each L2 class."""
LEVELS = {"l1": L1, "l2": L2}


class Label(NamedTuple):
    """Indices into `L1` and `L2`. -1 is unknown; a label may know its L1 class alone."""

    l1: int
    l2: int

    @property
    def name(self) -> str | None:
        """The L2 class's name, or the L1 class's if only that is known, or None if unlabelled."""
        return L2[self.l2] if self.l2 >= 0 else L1[self.l1] if self.l1 >= 0 else None


UNLABELLED = Label(-1, -1)

_BY_NAME = {name: Label(i, -1) for i, name in enumerate(L1)}
_BY_NAME |= {name: Label(PARENT[i], i) for i, name in enumerate(L2)}


def label_named(name: str) -> Label:
    """Return the label for an L1 or L2 class name, in any letter case. Any other name raises `InputError`."""
    if (label := _BY_NAME.get(str(name).lower())) is None:
        raise InputError(
            f"{name!r} is not a class; use one of {', '.join(L1)}, or a name from tracegen.L2, such as matmul_gemm"
        )
    return label
