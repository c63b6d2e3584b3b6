"""Finds a case's operator in the installed PyTorch, makes its inputs on a device, and calls it."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from tracegen.workloads.backendbench.syntax import Case, Spec, contiguous
from tracegen.workloads.backendbench.values import Fill, fill_for
from tracegen.workloads.base import Program, Skip, tensors_in

_RENAMED = {
    "sum.SymInt": "sum.dim_IntList",
    "im2col_backward.default": "col2im.default",
    "col2im_backward.default": "im2col.default",
}
_NOT_REPLAYED = {
    "_cudnn_rnn_backward": "needs the reserve buffer that cuDNN's forward call fills",
    "from_file": "opens a file",
}
_IDEMPOTENT = (
    "relu_", "hardtanh_", "clamp_", "clamp_min_", "clamp_max_", "abs_", "tril_", "triu_", "copy_", "fill_", "zero_",
    "masked_fill_", "index_fill_", "logical_and_", "logical_or_", "bitwise_and_", "bitwise_or_",
)  # fmt: skip
"""In-place operators whose second call changes nothing."""
_SPARSE_SHARE = 0.01


def build(recorded: Case, device: torch.device) -> Program:
    """Make the call's inputs on `device`, and return a Program that calls its operator once per run.

    Inputs that the operator overwrites are restored before each run. Raises `Skip` if the call cannot be replayed.
    """
    case = modernise(recorded)
    if "cudnn" in case.name and device.type == "cpu":
        raise Skip(f"aten.{case.name} needs cuDNN")
    arguments = make_arguments(case, device)
    written = [] if case.name in _IDEMPOTENT else written_by(case, arguments)
    # Whole storages, so that restoring them is a memcpy, and launches no kernel whatever the strides are.
    saved = [(flat, flat.clone()) for flat in (_storage(t) for t in written if t.layout == torch.strided)]

    def run() -> Any:
        for flat, original in saved:
            flat.copy_(original)
        return call(case, arguments)

    return Program(run)


def call(case: Case, arguments: dict[str, Any]) -> Any:
    """Run the case's operator on the result of `make_arguments`, and return its output."""
    positional = list(arguments.values())[: len(case.args)]
    return find(case.operator)(*positional, **{name: arguments[name] for name in case.kwargs})


def make_arguments(case: Case, device: torch.device) -> dict[str, Any]:
    """Return the call's arguments by their names in the schema, with each tensor created on `device`."""
    recorded = named_arguments(case)

    def make(name: str, value: Any, position: int = 0) -> Any:
        if isinstance(value, list):
            return [make(name, item, index) for index, item in enumerate(value)]
        if isinstance(value, Spec):
            fill = fill_for(case.name, name, position, value, recorded)
            return (_dense if value.layout == torch.strided else _sparse)(value, fill, device)
        return value

    arguments = {name: make(name, value) for name, value in recorded.items()}
    if "device" in arguments:
        arguments["device"] = device
    elif not case.tensors:
        raise Skip("it names neither a tensor nor a device")
    return arguments


def written_by(case: Case, arguments: dict[str, Any]) -> list[Tensor]:
    """Return the tensors among `arguments` that the operator's schema says it modifies."""
    schema = find(case.operator)._schema
    return tensors_in([arguments.get(a.name) for a in schema.arguments if a.alias_info and a.alias_info.is_write])


def _storage(tensor: Tensor) -> Tensor:
    return tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1])


def _dense(spec: Spec, fill: Fill, device: torch.device) -> Tensor:
    """Fills the storage rather than the tensor, whose elements may overlap."""
    stride = spec.stride or contiguous(spec.shape)
    if device.type == "meta" or not spec.numel:
        return torch.empty_strided(spec.shape, stride, dtype=spec.dtype, device=device)
    span = 1 + sum((n - 1) * step for n, step in zip(spec.shape, stride, strict=True))
    return fill(span, spec.dtype, device).as_strided(spec.shape, stride)


def _sparse(spec: Spec, fill: Fill, device: torch.device) -> Tensor:
    """Values spread evenly over the tensor."""
    if spec.layout != torch.sparse_coo:
        raise Skip(f"tensors with the layout {spec.layout} are not replayed")
    stored = min(math.ceil(spec.numel * _SPARSE_SHARE) if spec.stored is None else spec.stored, spec.numel)
    places = torch.arange(stored, device=device) * (spec.numel // max(stored, 1))
    axes = [places // step % max(n, 1) for n, step in zip(spec.shape, contiguous(spec.shape), strict=True)]
    values = fill(stored, spec.dtype, device)
    return torch.sparse_coo_tensor(
        torch.stack(axes), values, spec.shape, is_coalesced=spec.coalesced, check_invariants=False
    )


def modernise(case: Case) -> Case:
    """Rewrite a recorded call for the overload that the installed PyTorch has. Raises `Skip` if it has none."""
    if case.name in _NOT_REPLAYED:
        raise Skip(f"aten.{case.name} {_NOT_REPLAYED[case.name]}")
    if case.name.endswith("_backward") and "upsample_" in case.name and case.operator.endswith(".vec"):
        case = _upsample_backward(case)
    case = replace(case, operator=_RENAMED.get(case.operator, case.operator.replace(".SymInt", ".default")))
    if find(case.operator) is None:
        raise Skip(f"this PyTorch has no operator aten.{case.operator}")
    return case


@cache
def find(operator: str) -> Any:
    """Return the ATen overload called `name.overload`, or None. TorchScript's builtins in that namespace give None."""
    name, overload = operator.split(".")
    if not torch._C._dispatch_has_kernel(f"aten::{operator}".removesuffix(".default")):
        return None
    return getattr(getattr(torch.ops.aten, name, None), overload, None)


def named_arguments(case: Case) -> dict[str, Any]:
    """The recorded arguments by their names in the schema, positional ones first."""
    names = [argument.name for argument in find(case.operator)._schema.arguments]
    if len(case.args) > len(names) or not case.kwargs.keys() <= set(names[len(case.args) :]):
        raise Skip(f"its arguments do not fit today's aten.{case.operator}({', '.join(names)})")
    return dict(zip(names, case.args, strict=False)) | case.kwargs


def _upsample_backward(case: Case) -> Case:
    """`.vec` took an output size or a list of scales. Today's takes the size, and one scale per axis."""
    gradient, size, input_size, *corners, scales = case.args
    size = size or [math.floor(n * scale) for n, scale in zip(input_size[2:], scales, strict=True)]
    return Case(f"{case.name}.default", [gradient, size, input_size, *corners, *(scales or [])], case.kwargs)
