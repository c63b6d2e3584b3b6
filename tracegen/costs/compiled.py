"""The bytes of the pointwise and reduction kernels that `torch.compile` generates. Their FLOPs are unknown.

Inductor passes the buffers that a kernel both reads and writes, then its inputs, its outputs, any dynamic sizes, and
the lengths of its loops. A buffer is passed whole, however little of it the kernel touches. The kernel's name lists the
operators that were fused.
"""

import math
import re

from tracegen.costs.tensors import Cost, Tensor, integer, require, tensors, traffic
from tracegen.labels.call import Call

_POINTWISE = "triton_poi_fused_"
_GENERATED = (_POINTWISE, "triton_red_fused_", "triton_per_fused_")
_PARTIAL = (
    "index|gather|scatter|embedding|take|slice|select|narrow|split|chunk|unbind|as_strided|diag|unfold|nll_loss|cache"
    "|grid_sampler|bucketize|searchsorted"
)
"""Operators that may touch only a part of a buffer."""
_JOINING = "_(cat|stack)_|_pad"
_FILLING = "zero|ones|full|fill|empty|arange|linspace|eye|scalar_tensor"
_CHANGING = "elu_|_(silu|sigmoid|tanh|hardtanh|hardswish|mish|softplus|clamp|exp|add|sub|mul|div)_"
"""With one buffer, only the operators tell a kernel that fills it from one that changes it in place."""
_NEGLIGIBLE = 1000
"""A buffer this many times smaller than the loops, such as that of the random seeds, need not be read whole."""


def is_compiled(operator: str) -> bool:
    """Whether this is the call of such a kernel. Templates, as for products and attention, are not."""
    return operator.startswith(_GENERATED)


def cost(call: Call) -> Cost:
    """The least that the recorded arguments allow: each buffer once, or twice if it must be both read and written."""
    buffers, fused = _buffers(call), call.name[len(_POINTWISE) - 1 :]
    require(buffers and re.search("[a-z]", fused) and not re.search(_PARTIAL, fused))
    points, fills = max(buffer.stored for buffer in buffers), False
    if call.name.startswith(_POINTWISE):
        # The loops cover the last buffer, or the first if that is changed in place. Dynamic sizes come before them.
        covered = next((size for n in (1, 2, 3) if (size := _loops(call, n)) in (points, buffers[-1].numel)), None)
        require(covered == points and points in (buffers[0].numel, buffers[-1].numel))
        results = points
        if len(buffers) == 1:
            fills = bool(re.search(_FILLING, fused))
            require(fills or re.search(_CHANGING, fused))
    else:
        require("mm_" not in fused or len(call.dims) == len(buffers) + 2)  # a tiled product has a third loop
        require(points == _loops(call, 2))
        results = integer(call, len(call.dims) - 2)
    # Where no later buffer is an output, the first is one. It is also read, unless another may hold the data.
    has_output = len(buffers) > 1 and buffers[-1].numel == results
    in_place = not (fills or has_output) and all(buffer.numel < points for buffer in buffers[1:])
    joins = re.search(_JOINING, fused)
    for size in (buffer.stored for buffer in buffers):
        require(size and (joins or points % size == 0 or size * _NEGLIGIBLE <= points))
    return Cost(bytes=traffic(*buffers, *buffers[:in_place]))


def data_bytes(call: Call) -> int | None:
    """The size of the call's buffers."""
    return traffic(*_buffers(call))


def _buffers(call: Call) -> list[Tensor]:
    return tensors(call, range(len(call.dims)))


def _loops(call: Call, count: int) -> int:
    """The product of the last `count` arguments."""
    require(count < len(call.dims))
    return math.prod(integer(call, len(call.dims) - 1 - i) for i in range(count))
