"""Runs a program on meta tensors, and lists the operators that a GPU would be given.

This takes private APIs of PyTorch's dispatcher and profiler. The estimator uses none outside this module.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from tracegen.labels.call import Call
from tracegen.traces.recording import Context
from tracegen.workloads.base import Skip, tensors_in
from tracegen.workloads.streams import Branch, current_branch

aten = torch.ops.aten

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_MARK = "tracegen::dispatched"
_ARTEFACTS = {_MARK, "PythonDispatchMode"}
_STAND_IN_BYTES = 2**28
_SILENT = "6"
"""Above every level of Kineto's log, which otherwise prints two lines per profile."""


@dataclass(frozen=True)
class Dispatched:
    """One ATen call as a device would receive it, after autograd and after composite operators are decomposed."""

    name: str
    """Without namespace and overload, such as `add_`."""
    arguments: dict[str, Any]
    """By their names in the schema; those left at their defaults are absent."""
    outputs: list[Tensor]
    branch: Branch
    in_place: bool
    is_view: bool


def observe(run: Callable[[], Any]) -> list[tuple[Dispatched, Context]]:
    """Call `run`, and return each ATen call that it dispatches, with the operators and ranges that enclose it."""
    os.environ.setdefault("KINETO_LOG_LEVEL", _SILENT)
    with torch.library._scoped_library("aten", "IMPL") as library:  # its kernels are removed when the block ends
        for name in _FUSED_ON_CUDA:
            library.impl(name, partial(_as_on_cuda, name), "AutogradMeta")
        # The profiler under `torch.profiler.profile`, without that wrapper's cost per start.
        with torch.autograd.profiler.profile(record_shapes=True) as profile, _Observer() as seen:
            run()
    assert profile.kineto_results is not None
    return list(zip(seen.calls, _contexts(profile.kineto_results.events()), strict=True))


def stored_values(tensor: Tensor) -> Tensor:
    """The values that a sparse tensor stores, also where it is not coalesced."""
    return tensor._values() if tensor.is_sparse else tensor.values()


class _Observer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Dispatched] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.is_inference_mode_enabled() and func.has_kernel_for_dispatch_key(_COMPOSITE):
            with self:  # autograd is off, and has not split it into its parts
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        # Hide from the profiler the second dispatch, and the operators that compute its meta result.
        torch.autograd._enable_record_function(False)
        try:
            result = func(*args, **kwargs)
        except RuntimeError as error:
            result = _on_stand_ins(func, args, kwargs, error)
        finally:
            torch.autograd._enable_record_function(True)
        name, schema = func.overloadpacket.__name__, func._schema
        arguments = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        self.calls.append(Dispatched(name, arguments, tensors_in(result), current_branch(), schema.is_mutable, is_view))
        with torch._C._profiler._RecordFunctionFast(_MARK):  # `record_function` would dispatch an operator itself
            return result


def _on_stand_ins(func: Any, args: Any, kwargs: Any, error: RuntimeError) -> Any:
    """Run an operator on CPU tensors of constants, where it has no meta kernel or its result depends on values."""
    needs_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
    if not needs_values and not isinstance(error, NotImplementedError):
        raise error
    reason = f"{func} does not run on meta tensors"
    if sum(t.numel() * t.element_size() for t in tensors_in((args, kwargs))) > _STAND_IN_BYTES:
        raise Skip(f"{reason}, and is too large for the CPU") from error
    originals: dict[int, Tensor] = {}

    def stand_in(tensor: Tensor) -> Tensor:
        if not tensor.is_meta:
            return tensor
        value = int(tensor.is_floating_point() or tensor.dtype == torch.bool)  # an index of 0 is in range
        made = torch.full(tensor.shape, value, dtype=tensor.dtype, device="cpu")
        made = made if tensor.layout == torch.strided else made.to_sparse(layout=tensor.layout)
        originals[id(made)] = tensor
        return made

    device = kwargs.get("device") or "meta"
    args, kwargs = tree_map_only(Tensor, stand_in, (args, kwargs))
    try:
        result = func(*args, **(kwargs | {"device": "cpu"} if "device" in kwargs else kwargs))
        return tree_map_only(Tensor, lambda t: originals[id(t)] if id(t) in originals else t.to(device), result)
    except RuntimeError as failure:
        raise Skip(f"{reason} or the CPU") from failure


def _contexts(events: list[Any]) -> Iterator[Context]:
    """Yield the operators and ranges around each mark that `_Observer` left in the profile."""
    stack: list[Any] = []
    for event in sorted(events, key=lambda e: (e.start_ns(), -e.end_ns())):
        while stack and stack[-1].end_ns() < event.end_ns():
            stack.pop()
        if event.name() == _MARK:
            yield Context(
                operators=tuple(_call(e) for e in stack if not e.is_user_annotation()),
                ranges=tuple(e.name() for e in stack if e.is_user_annotation()),
            )
        elif event.name() not in _ARTEFACTS:
            stack.append(event)


def _call(event: Any) -> Call:
    # Only the structured form has the sizes within a list of tensors; older PyTorch lacks it.
    dims = getattr(event, "structured_input_shapes", event.shapes)()
    return Call(event.name(), _tuples(dims), tuple(event.dtypes()), tuple(map(_text, event.concrete_inputs())))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _text(value: Any) -> str:
    """A scalar or list as a Chrome trace writes it."""
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, float):
        return f"{value:.0f}." if value.is_integer() and abs(value) < 1e10 else f"{value:.17g}"
    return "" if value is None else str(value)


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


_FUSED_ON_CUDA: dict[str, Callable[..., Tensor]] = {
    "scaled_dot_product_attention": _attention,
    "dropout": _dropout,
    "rms_norm": _rms_norm,
}


def _as_on_cuda(name: str, /, *args: Any, **kwargs: Any) -> Tensor:
    """Dispatch one fused operator for meta tensors where CUDA would, and otherwise the operator's parts."""
    result = _FUSED_ON_CUDA[name](*args, **kwargs)
    return getattr(aten, name).default._op_dk(_COMPOSITE, *args, **kwargs) if result is NotImplemented else result
