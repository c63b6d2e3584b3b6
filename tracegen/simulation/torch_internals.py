"""Every private PyTorch API that the estimator uses, as to make meta tensors take the fused operators of CUDA."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import tree_map_only as tree_map_only

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def call_kernel(operator: Any, key: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run the kernel that an operator has for one dispatch key."""
    return operator._op_dk(key, *args, **kwargs)


def argument_names(operator: Any) -> list[str]:
    """The names of an operator's arguments, in the order of its schema."""
    return [argument.name for argument in operator._schema.arguments]


def writes_to_arguments(operator: Any) -> bool:
    """Whether an operator changes a tensor that it is given."""
    return operator._schema.is_mutable


def stored_values(tensor: Tensor) -> Tensor:
    """The values that a sparse tensor stores, also where it is not coalesced."""
    return tensor._values() if tensor.is_sparse else tensor.values()


def temporary_kernels() -> AbstractContextManager[torch.library.Library]:
    """A library of ATen kernels that are removed again when the block ends."""
    return torch.library._scoped_library("aten", "IMPL")


def profiler_mark(name: str) -> AbstractContextManager[Any]:
    """An event in the running profile that, unlike `record_function`, dispatches no operator itself."""
    return torch._C._profiler._RecordFunctionFast(name)


@contextmanager
def unprofiled() -> Iterator[None]:
    """Hide the operators that run in the block from the profiler."""
    torch.autograd._enable_record_function(False)
    try:
        yield
    finally:
        torch.autograd._enable_record_function(True)


aten = torch.ops.aten


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if query.dim() != 4 or query.dtype == torch.float64:
        return NotImplemented
    fused = aten._scaled_dot_product_efficient_attention
    return fused(query, key, value, attn_mask, query.requires_grad, dropout_p, is_causal, scale=scale)[0]


def _dropout(x: Tensor, p: float, train: bool) -> Tensor:
    return aten.native_dropout(x, p, train)[0] if train and 0 < p < 1 else NotImplemented


def _rms_norm(x: Tensor, shape: list[int], weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """CUDA runs RMSNorm with the layer norm kernel, which has a meta function and a derivative."""
    return aten.native_layer_norm(x, shape, weight, None, eps or 0.0)[0]


_CHOICES: dict[str, Callable[..., Tensor]] = {
    "scaled_dot_product_attention": _attention,
    "dropout": _dropout,
    "rms_norm": _rms_norm,
}


def _or_composite(name: str) -> Callable[..., Tensor]:
    def kernel(*args: Any, **kwargs: Any) -> Tensor:
        result = _CHOICES[name](*args, **kwargs)
        if result is not NotImplemented:
            return result
        return call_kernel(getattr(aten, name).default, COMPOSITE, *args, **kwargs)

    return kernel


@contextmanager
def cuda_choices() -> Iterator[None]:
    """Within this block, attention, dropout and RMSNorm on meta tensors dispatch one fused operator, as on CUDA."""
    with temporary_kernels() as library:
        for name in _CHOICES:
            library.impl(name, _or_composite(name), "AutogradMeta")
        yield
