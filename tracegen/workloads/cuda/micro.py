"""The hand-written kernels."""

from functools import partial
from typing import Annotated, Literal

import msgspec
import torch
from torch import Tensor

from tracegen.workloads.cuda.problem import Count, Operands, Problem

_UNITS = {"M": 2**20, "K": 2**10, "": 1}


def _whole_numbers(size: int, device: torch.device) -> Tensor:
    """Small and centred on 0, so that fp32 sums them exactly in any order."""
    return torch.randint(-8, 9, (size,), dtype=torch.float32, device=device)


class _Micro(Problem, frozen=True):
    size: Annotated[str, msgspec.Meta(pattern=r"^[1-9][0-9]*[KM]?$")] | Count
    """As in 4M, 256K or 1000."""
    threads: Annotated[int, msgspec.Meta(gt=0, le=1024, multiple_of=32)]

    def __post_init__(self) -> None:
        if self.elements >= 2**31:
            raise ValueError("size must be under 2048M")

    @property
    def elements(self) -> int:
        text = str(self.size)
        return int(text.rstrip("KM")) * _UNITS[text.lstrip("0123456789")]

    @property
    def size_name(self) -> str:
        return next(f"N{self.elements // unit}{name}" for name, unit in _UNITS.items() if self.elements % unit == 0)

    @property
    def variant(self) -> str:
        return f"{self.size_name}_T{self.threads}"

    @property
    def group(self) -> str:
        return f"{self.motif}:{self.size_name}"


class VectorAdd(_Micro, frozen=True):
    motif = "vector_add"
    declared = "elementwise_add"

    def operands(self, device: torch.device) -> Operands:
        a, b = (torch.randn(self.elements, device=device) for _ in range(2))
        add = partial(torch.add, a, b)
        return Operands((a, b), torch.empty_like(a), (self.elements, self.threads), add, add)


class Gather(_Micro, frozen=True):
    motif = "gather"
    declared = "memory_movement_gather"

    def operands(self, device: torch.device) -> Operands:
        size = self.elements
        values, index = torch.randn(size, device=device), torch.randint(size, (size,), dtype=torch.int32, device=device)
        reference = partial(torch.index_select, values, 0, index)
        return Operands(
            (values, index), torch.empty_like(values), (size, self.threads), reference, lambda: values[index]
        )


class Scatter(_Micro, frozen=True):
    bins: Count

    motif = "scatter"
    declared = "memory_movement_scatter"

    @property
    def variant(self) -> str:
        return f"{self.size_name}_B{self.bins}_T{self.threads}"

    def operands(self, device: torch.device) -> Operands:
        size, bins = self.elements, self.bins
        values, zeros = _whole_numbers(size, device), torch.zeros(bins, device=device)
        index = torch.randint(bins, (size,), dtype=torch.int32, device=device)
        reference = partial(torch.index_add, zeros, 0, index, values)
        expected = partial(torch.bincount, index, values, minlength=bins)
        return Operands((values, index), torch.empty_like(zeros), (size, self.threads, bins), reference, expected)


class Reduction(_Micro, frozen=True):
    items: Count

    motif = "reduction"
    declared = "reduction_sum"

    @property
    def variant(self) -> str:
        return f"{self.size_name}_T{self.threads}_I{self.items}"

    def operands(self, device: torch.device) -> Operands:
        values, settings = _whole_numbers(self.elements, device), (self.elements, self.threads, self.items)
        return Operands((values,), values.new_empty(()), settings, values.sum, partial(values.sum, dtype=torch.float64))


class Wgmma(_Micro, frozen=True):
    """`size` is the side of its square matrices."""

    threads: Literal[128, 256, 512]

    motif = "wgmma"
    declared = "matmul_gemm"

    def __post_init__(self) -> None:
        if self.elements % 256:
            raise ValueError("size must be a multiple of 256")

    def operands(self, device: torch.device) -> Operands:
        side = self.elements
        a, b = torch.randn(2, side, side, dtype=torch.float16, device=device).mul_(side**-0.25)
        output, reference = torch.empty(side, side, device=device), partial(torch.mm, a, b.T)
        return Operands((a, b), output, (side, self.threads), reference, lambda: a.float() @ b.float().T, 1e-2)
