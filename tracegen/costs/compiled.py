"""The bytes of the pointwise and reduction kernels that `torch.compile` generates. Their FLOPs are unknown.

Inductor passes the buffers that a kernel both reads and writes, then its inputs, its outputs, any dynamic sizes, and
the lengths of its loops. A buffer is passed whole, however little of it the kernel touches. The kernel's name lists the
operators that were fused.
"""

import math
import re

from tracegen.costs.tensors import Cost, Tensor, Unknown, integer, require, tensors, traffic
from tracegen.labels.call import Call

_POINTWISE = "triton_poi_fused_"
_GENERATED = (_POINTWISE, "triton_red_fused_", "triton_per_fused_")
_PARTIAL = (
    "index|gather|scatter|embedding|take|slice|select|narrow|split|chunk|unbind|as_strided|diag|unfold|nll_loss|cache"
    "|grid_sampler|bucketize|searchsorted"
)
"""Operators that may touch only a part of a buffer."""
_JOINING = "_(cat|stack)_|_pad"
_NEGLIGIBLE = 1000
"""A buffer this many times smaller than the loops, such as that of the random seeds, need not be read whole."""


def is_compiled(operator: str) -> bool:
    """Whether this is the call of such a kernel. Templates, as for products and attention, are not."""
    return operator.startswith(_GENERATED)


def cost(call: Call) -> Cost:
    """Each buffer counts once, and twice where the shapes show that it is both read and written."""
    buffers, fused = _buffers(call), call.name[len(_POINTWISE) - 1 :]
    require(buffers and re.search("[a-z]", fused) and not re.search(_PARTIAL, fused))
    if call.name.startswith(_POINTWISE):
        require(len(buffers) > 1)  # it may be filled, or changed in place
        points = _points(call, buffers)
        in_place = buffers[-1].numel != points
    else:
        require("mm_" not in fused or len(call.dims) == len(buffers) + 2)  # a tiled product has a third loop
        points = _loops(call, 2)
        require(any(buffer.numel == points for buffer in buffers))
        in_place = len(buffers) == 1
    joins = re.search(_JOINING, fused)
    for size in (buffer.stored for buffer in buffers):
        require(0 < size <= points and (joins or points % size == 0 or size * _NEGLIGIBLE <= points))
    return Cost(bytes=traffic(*buffers, *buffers[:in_place]))


def data_bytes(call: Call) -> int | None:
    """The size of the call's buffers."""
    return traffic(*_buffers(call))


def _buffers(call: Call) -> list[Tensor]:
    return tensors(call, range(len(call.dims)))


def _points(call: Call, buffers: list[Tensor]) -> int:
    """The elements that a pointwise kernel writes, in up to three loops. They fill its last buffer, or its first."""
    for count in (1, 2, 3):
        if (points := _loops(call, count)) in (buffers[0].numel, buffers[-1].numel):
            return points
    raise Unknown


def _loops(call: Call, count: int) -> int:
    """The product of the last `count` arguments."""
    require(count < len(call.dims))
    return math.prod(integer(call, len(call.dims) - 1 - i) for i in range(count))
