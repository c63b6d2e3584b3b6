"""Gathers and scatters, which touch only the elements that they index."""

from functools import partial

from tracegen.costs.pointwise import moving, streaming
from tracegen.costs.tensors import Cost, Formula, Tensor, integer, require, tensor
from tracegen.labels.call import Call, by_name


def _gathered(table: Tensor, index: Tensor, count: int) -> Cost:
    """`count` elements are written, and as many are read unless the whole table has fewer."""
    return moving(index, table.sized(count), table.sized(min(count, table.numel)))


def _slices(table: Tensor, axis: int, index: Tensor) -> Cost:
    require(-len(table.shape) <= axis < len(table.shape) and table.shape[axis])
    return _gathered(table, index, table.numel // table.shape[axis] * index.numel)


def _index_select(call: Call) -> Cost:
    table = tensor(call, 0)
    return _slices(table, 0 if len(table.shape) == 1 else integer(call, 1), tensor(call, 2))


def _gather(call: Call) -> Cost:
    index = tensor(call, 2)
    return _gathered(tensor(call, 0), index, index.numel)


def _scatter(counted: int, call: Call, *, adds: bool) -> Cost:
    """A scatter in place, which moves as many elements as the argument at `counted` has."""
    target, index, count = tensor(call, 0), tensor(call, 2), tensor(call, counted).numel
    source = min(count, tensor(call, 3).numel) if len(call.dims) > 3 and call.dims[3] else 0
    touched = target.sized(min(count, target.numel))
    return streaming(count * adds, target.dtype, index, target.sized(source), *[touched] * (1 + adds))


def _embedding_backward(call: Call) -> Cost:
    """The whole gradient of the table is written, with zeros in the rows that no index names."""
    gradient, rows = tensor(call, 0), integer(call, 2)
    require(gradient.shape and rows >= 0)
    return streaming(
        gradient.numel, gradient.dtype, gradient, tensor(call, 1), gradient.sized(rows, gradient.shape[-1])
    )


FORMULAS: dict[str, Formula] = by_name({
    "embedding": lambda call: _slices(tensor(call, 0), 0, tensor(call, 1)),
    "embedding_dense_backward": _embedding_backward,
    "index_select": _index_select,
    "gather": _gather,
    "scatter_": partial(_scatter, 2, adds=False),
    "scatter_add_": partial(_scatter, 2, adds=True),
    "index_copy_": partial(_scatter, 3, adds=False),
    "index_add_": partial(_scatter, 3, adds=True),
})  # fmt: skip
