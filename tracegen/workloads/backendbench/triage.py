"""Finds, on meta tensors, whether a case launches a kernel and of which class."""

import warnings
from typing import Any

import torch
from torch import Tensor

from tracegen.labels.call import Call
from tracegen.labels.operators import label_calls
from tracegen.labels.taxonomy import UNLABELLED, Label
from tracegen.workloads.backendbench.replay import call, find, make_arguments, modernise, named_arguments, written_by
from tracegen.workloads.backendbench.syntax import Case
from tracegen.workloads.base import LAUNCHES_NOTHING, Skip, tensors_in

_META = torch.device("meta")
_NO_KERNEL = (
    "empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided", "resize_", "set_",
    "_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "_sparse_coo_tensor_with_dims_and_tensors",
)  # fmt: skip
"""Allocations, and views that their schemas do not mark as such."""
_MAY_COPY = ("reshape", "reshape_as", "flatten", "contiguous", "to")
"""Marked as views, but they copy where a view will not do."""
_COPIED = {
    "clone": "self", "_to_copy": "self", "to": "self", "copy_": "src", "cat": "tensors", "stack": "tensors",
}  # fmt: skip
"""The argument that an operator copies. If that is one dense tensor laid out as the result, CUDA uses a memcpy."""
_TYPES = {
    torch.float16: "c10::Half", torch.bfloat16: "c10::BFloat16", torch.float32: "float", torch.float64: "double",
    torch.uint8: "unsigned char", torch.int8: "signed char", torch.int16: "short int", torch.int32: "int",
    torch.int64: "long int", torch.bool: "bool",
}  # fmt: skip
"""As the PyTorch profiler names them."""


def triage(recorded: Case) -> tuple[Label, str | None]:
    """Run the call on meta tensors, which needs no GPU. Returns its class, and the reason to skip it if any."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _label_if_it_launches(modernise(recorded)), None
    except Skip as reason:
        return UNLABELLED, str(reason)
    except Exception as error:  # meta kernels reject arguments with errors of every type
        cause = str(error).strip().partition("\n")[0][:200]
        return UNLABELLED, f"PyTorch rejects its arguments ({type(error).__name__}: {cause})"


def _label_if_it_launches(case: Case) -> Label:
    operator = find(case.operator)
    is_view = (operator.is_view and case.name not in _MAY_COPY) or torch.Tag.inplace_view in operator.tags
    if is_view or case.name in _NO_KERNEL:
        raise Skip(LAUNCHES_NOTHING)
    arguments = make_arguments(case, _META)
    inputs = tensors_in(list(arguments.values()))
    if "cpu" in str(named_arguments(case).get("device")):
        raise Skip(LAUNCHES_NOTHING if all(map(_is_dense, inputs)) else "it copies its result to the host")
    outputs = _outputs(case, arguments, inputs)
    if not any(tensor.numel() for tensor in (inputs if outputs is None else outputs)):
        raise Skip(LAUNCHES_NOTHING)
    if outputs and _moves_only(case, arguments, inputs, outputs):
        raise Skip(LAUNCHES_NOTHING)
    is_half_fft = case.name.startswith("_fft_") and inputs[0].dtype in (torch.float16, torch.complex32)
    if is_half_fft and any(inputs[0].shape[axis].bit_count() > 1 for axis in arguments["dim"]):
        raise Skip("cuFFT takes half precision only at lengths that are powers of two")
    calls = [_as_profiled(case.name, [arguments.get(argument.name) for argument in operator._schema.arguments])]
    if outputs and case.name in ("to", "_to_copy"):
        calls.append(_as_profiled("copy_", [outputs[0], inputs[0]]))
    return label_calls(calls)[0]


def _outputs(case: Case, arguments: dict[str, Any], inputs: list[Tensor]) -> list[Tensor] | None:
    """None where only real values or a real device would tell."""
    try:
        return tensors_in(call(case, arguments)) or written_by(case, arguments)
    except NotImplementedError:
        return None
    except RuntimeError:
        tags = find(case.operator).tags
        masked = torch.Tag.dynamic_output_shape in tags and any(t.dtype == torch.bool for t in inputs)
        if masked or torch.Tag.data_dependent_output in tags:
            return None
        raise


def _moves_only(case: Case, arguments: dict[str, Any], inputs: list[Tensor], outputs: list[Tensor]) -> bool:
    """Whether the result is the input's own memory, or a memcpy of it."""
    if any(tensor.layout != torch.strided for tensor in (*inputs, *outputs)):
        return False
    storages = {tensor.untyped_storage()._cdata for tensor in inputs}
    if not written_by(case, arguments) and all(t.untyped_storage()._cdata in storages for t in outputs):
        return True
    copied, result = tensors_in(arguments.get(_COPIED.get(case.name, ""))), outputs[0]
    is_alike = len(copied) == 1 and copied[0].dtype == result.dtype and _axes(copied[0]) == _axes(result)
    return is_alike and _is_dense(result)


def _axes(tensor: Tensor) -> list[tuple[int, int]]:
    """The strides and sizes that matter: those of axes longer than 1."""
    return [(step, n) for n, step in zip(tensor.shape, tensor.stride(), strict=True) if n > 1]


def _is_dense(tensor: Tensor) -> bool:
    return 1 + sum((n - 1) * step for step, n in _axes(tensor)) == tensor.numel()


def _as_profiled(name: str, values: list[Any]) -> Call:
    dims, types, texts = zip(*map(_profiled, values), strict=True)
    return Call(f"aten::{name}", dims, types, texts)


def _profiled(value: Any) -> tuple[tuple[int, ...], str, str]:
    if isinstance(value, Tensor):
        return tuple(value.shape), _TYPES.get(value.dtype, str(value.dtype)), ""
    if isinstance(value, list):
        return ((), "TensorList", "") if tensors_in(value) else ((), "ScalarList", str(value))
    return ((), "Scalar", str(value)) if isinstance(value, int | float) else ((), "", "")
