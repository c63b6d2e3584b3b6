"""The operators that benchmark files can name. A further one is a function and an entry in `OPERATORS`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from tracegen.workloads.bench_cases.schema import Case
from tracegen.workloads.cuda.native import Plan, library_for

Run = Callable[[], Tensor]
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class Operator:
    """How to run one operator: its class, and a function that prepares a case on a device with PyTorch."""

    declared: str
    first_input: str
    """The ONNX name of the input whose shape, with that of the output, makes the group."""
    make: Callable[[Case, torch.device], Run]
    tuned: Callable[[Case, torch.device, int], Run] | None = None
    """Like `make`, but with tracegen's own CUDA kernel and a given block size."""
    library: str = ""


def input_key(case: Case, name: str, position: int) -> str:
    """The key of an input, found by its ONNX name or else by its place."""
    keys = list(case.inputs)
    if not (found := [key for key in keys if key.lower() == name] or keys[position : position + 1]):
        raise ValueError(f"it has no input {name!r}")
    return found[0]


def _group_norm(case: Case, device: torch.device) -> Run:
    x = case.inputs[input_key(case, "x", 0)].tensor(device)
    groups = case.attrs.get("num_groups", 1)

    def per_channel(name: str) -> Tensor | None:
        """Before ONNX opset 21, scale and bias have one value per group."""
        if name not in case.inputs:
            return None
        values = case.inputs[name].tensor(device).to(x.dtype)
        return values.repeat_interleave(x.shape[1] // groups) if len(values) == groups else values

    return partial(F.group_norm, x, groups, per_channel("scale"), per_channel("bias"), case.attrs.get("epsilon", 1e-5))


def _broadcast(case: Case, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The input, its broadcast view, and an output to write that into."""
    x = case.inputs[input_key(case, "input", 0)].tensor(device)
    target = case.inputs[input_key(case, "shape", 1)]
    if target.data is None or target.shape is None or sum(target.shape) > 32 or len(target.shape) != 1:
        raise ValueError("its input 'shape' does not list up to 32 sizes under `data`")
    view = x.expand(torch.broadcast_shapes(x.shape, target.tensor(torch.device("cpu")).long().tolist()))
    return x, view, torch.empty(view.shape, dtype=x.dtype, device=device)


def _expand(case: Case, device: torch.device) -> Run:
    _, view, out = _broadcast(case, device)
    # Only bits move, and PyTorch has few kernels for uint32.
    original, target = (t if t.is_floating_point() else t.view(_BITS[t.itemsize]) for t in (view, out))

    def run() -> Tensor:
        target.copy_(original)
        return out

    return run


def _expand_tuned(case: Case, device: torch.device, threads: int) -> Run:
    if device.type != "cuda":
        return _expand(case, device)
    x, view, out = _broadcast(case, device)
    axes = [number for axis in zip(view.shape, view.stride(), strict=True) for number in axis]
    plan = Plan(library_for("expand", device), [x, out], [threads, x.itemsize, view.dim(), *axes])

    def run() -> Tensor:
        plan.launch()
        return out

    return run


OPERATORS = {
    "GroupNormalization": Operator("normalization_groupnorm", "x", _group_norm),
    # It writes its output to memory instead of returning a view, so it is a copy.
    "Expand": Operator("memory_movement_copy", "input", _expand, _expand_tuned, "expand"),
}
