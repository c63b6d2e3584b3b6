"""Chooses the values of tensor arguments. Logs record none, and an index out of range would crash its kernel."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tracegen.workloads.backendbench.syntax import Spec

Arguments = dict[str, Any]
Fill = Callable[[int, torch.dtype, torch.device], Tensor]
"""Makes a flat tensor of that many values."""


def _between(low: int, high: int) -> Fill:
    return lambda n, dtype, device: torch.randint(low, max(high, low + 1), (n,), device=device).to(dtype)


def _rising(high: int, inclusive: bool = False) -> Fill:
    """From 0 towards `high` in even steps, as the offsets of bags are. If `inclusive`, the last value is `high`."""
    return lambda n, dtype, device: (torch.arange(n, device=device) * high // max(n - inclusive, 1)).to(dtype)


def _normal(n: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    drawn = torch.complex64 if dtype.is_complex else dtype if dtype.itemsize > 1 else torch.float16
    return torch.randn(n, dtype=drawn, device=device).to(dtype)


def _positive(n: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return _normal(n, dtype, device).abs().clamp_(0.1, 0.9).to(dtype) if dtype.itemsize > 1 else _ONES(n, dtype, device)


def _along_dim(a: Arguments) -> Fill:
    return _between(0, (a["self"].shape or (1,))[a["dim"]])


def _classes(a: Arguments) -> Fill:
    shape = a["self"].shape
    return _between(0, shape[min(1, len(shape) - 1)])


def _plane(rank: int) -> Callable[[Arguments], Fill]:
    return lambda a: _between(0, math.prod(a["self"].shape[-rank:]))


_ZEROS, _ONES = _between(0, 1), _between(1, 2)
_BAGS = "embedding_bag embedding_bag_forward_only embedding_bag_per_sample_weights_backward"
_INDEX_RULES: dict[tuple[str, str], Callable[[Arguments], Fill]] = {
    ("gather scatter scatter_add scatter_reduce index_select index_add index_copy index_fill index_reduce",
     "index"): _along_dim,
    ("take put", "index"): lambda a: _between(0, a["self"].numel),
    (f"embedding {_BAGS}", "indices"): lambda a: _between(0, a["weight"].shape[0]),
    ("embedding_backward embedding_dense_backward", "indices"): lambda a: _between(0, a["num_weights"]),
    (_BAGS, "offsets"): lambda a: _rising(a["indices"].numel, bool(a.get("include_last_offset"))),
    (_BAGS, "offset2bag"): lambda a: _rising(a["grad"].shape[0]),
    ("nll_loss nll_loss_forward nll_loss_backward nll_loss2d nll_loss2d_forward nll_loss2d_backward "
     "cross_entropy_loss multi_margin_loss", "target"): _classes,
    ("max_pool2d_with_indices_backward adaptive_max_pool2d_backward", "indices"): _plane(2),
    ("max_pool3d_with_indices_backward adaptive_max_pool3d_backward", "indices"): _plane(3),
}  # fmt: skip
_INDICES = {(name, argument): rule for (names, argument), rule in _INDEX_RULES.items() for name in names.split()}
_INDEX_NAMES = ("index", "indices", "target", "offsets", "offset2bag", "maximum_indices")
_POSITIVE_NAMES = ("running_var", "save_invstd", "save_var", "rstd", "total_weight")
_POSITIVE_OPERATORS = (
    "sqrt", "rsqrt", "log", "log2", "log10", "log1p", "logit", "pow", "reciprocal", "div", "floor_divide", "fmod",
    "remainder", "addcdiv", "acos", "asin", "atanh", "bernoulli", "multinomial", "binary_cross_entropy",
)  # fmt: skip


def fill_for(operator: str, argument: str, position: int, spec: Spec, arguments: Arguments) -> Fill:
    """Return a function that makes valid values for the tensor `spec`, such as indices that are within range.

    The tensor is the operator's argument called `argument`, or item `position` of it if that is a list.
    """
    stem = operator.strip("_")
    if spec.dtype.is_floating_point or spec.dtype.is_complex:
        return _positive if argument in _POSITIVE_NAMES or stem in _POSITIVE_OPERATORS else _normal
    if argument == "indices" and isinstance(arguments[argument], list):
        return _advanced_index(arguments, position)
    if spec.dtype == torch.bool or (spec.dtype == torch.uint8 and argument in ("mask", "condition")):
        return _between(0, 2)
    if (stem, argument) in _INDICES:
        return _INDICES[stem, argument](arguments)
    return _ZEROS if argument in _INDEX_NAMES else _between(1, 8)


def _is_mask(index: Spec | None) -> bool:
    """Whether a tensor used as an index is a boolean mask rather than a list of positions."""
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _advanced_index(a: Arguments, position: int) -> Fill:
    """One of the indices in `x[i, :, j]`. A mask spans as many axes as it has, and selects everything."""
    if _is_mask(a["indices"][position]):
        return _ONES
    axis = sum(len(index.shape) if _is_mask(index) else 1 for index in a["indices"][:position])
    return _between(0, a["self"].shape[axis])
