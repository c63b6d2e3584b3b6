"""Makes meta tensors take the fused operators that PyTorch chooses only for CUDA tensors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from tracegen.simulation.torch_internals import COMPOSITE, call_kernel, temporary_kernels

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
