"""Makes a case's inputs on a device, and calls its operator."""

import math
from typing import Any

import torch
from torch import Tensor

from tracegen.workloads.backendbench.overloads import find, modernise, named_arguments
from tracegen.workloads.backendbench.syntax import Case, Spec, contiguous
from tracegen.workloads.backendbench.values import Fill, fill_for
from tracegen.workloads.base import Program, Skip
from tracegen.workloads.tensors import tensors_in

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
