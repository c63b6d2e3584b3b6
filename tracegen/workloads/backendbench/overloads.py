"""From a recorded call to the operator that the installed PyTorch has for it."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from tracegen.workloads.backendbench.syntax import Case
from tracegen.workloads.base import Skip

_RENAMED = {
    "sum.SymInt": "sum.dim_IntList",
    "im2col_backward.default": "col2im.default",
    "col2im_backward.default": "im2col.default",
}
_NOT_REPLAYED = {
    "_cudnn_rnn_backward": "needs the reserve buffer that cuDNN's forward call fills",
    "from_file": "opens a file",
}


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
