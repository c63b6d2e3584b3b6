"""Five small CUDA kernels of our own, which need no CUTLASS."""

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

    suffix = "_T{threads}"

    def __post_init__(self) -> None:
        if self.elements >= 2**31:
            raise ValueError("size must be under 2048M")

    @property
    def elements(self) -> int:
        """`size` as a number, where K is 1,024 and M is 1,024 K."""
        text = str(self.size)
        return int(text.rstrip("KM")) * _UNITS[text.lstrip("0123456789")]

    @property
    def size_name(self) -> str:
        """The size in the largest unit that divides it, as in `N4M`."""
        return next(f"N{self.elements // unit}{name}" for name, unit in _UNITS.items() if self.elements % unit == 0)


class VectorAdd(_Micro, frozen=True):
    """The settings of a kernel that adds two fp32 vectors of `size` elements."""

    motif = "vector_add"
    declared = "elementwise_add"

    def operands(self, device: torch.device) -> Operands:
        """Make two random vectors. The result must equal `torch.add`'s exactly."""
        a, b = (torch.randn(self.elements, device=device) for _ in range(2))
        add = partial(torch.add, a, b)
        return Operands((a, b), torch.empty_like(a), (self.elements, self.threads), add, add)


class Gather(_Micro, frozen=True):
    """The settings of a kernel that reads `size` fp32 values at random indices."""

    motif = "gather"
    declared = "memory_movement_gather"

    def operands(self, device: torch.device) -> Operands:
        """Make random values and as many random int32 indices. The PyTorch equivalent is `index_select`."""
        size = self.elements
        values, index = torch.randn(size, device=device), torch.randint(size, (size,), dtype=torch.int32, device=device)
        reference = partial(torch.index_select, values, 0, index)
        return Operands(
            (values, index), torch.empty_like(values), (size, self.threads), reference, lambda: values[index]
        )


class Scatter(_Micro, frozen=True):
    """The settings of a histogram kernel, which atomically adds `size` values to random ones of `bins` counters."""

    bins: Count

    motif = "scatter"
    declared = "memory_movement_scatter"
    suffix = "_B{bins}_T{threads}"

    def operands(self, device: torch.device) -> Operands:
        """Make small whole numbers and a random bin for each. The PyTorch equivalent is `index_add`."""
        size, bins = self.elements, self.bins
        values, zeros = _whole_numbers(size, device), torch.zeros(bins, device=device)
        index = torch.randint(bins, (size,), dtype=torch.int32, device=device)
        reference = partial(torch.index_add, zeros, 0, index, values)
        expected = partial(torch.bincount, index, values, minlength=bins)
        return Operands((values, index), torch.empty_like(zeros), (size, self.threads, bins), reference, expected)


class Reduction(_Micro, frozen=True):
    """The settings of a sum over `size` fp32 values, of which each thread adds `items`."""

    items: Count

    motif = "reduction"
    declared = "reduction_sum"
    suffix = "_T{threads}_I{items}"

    def operands(self, device: torch.device) -> Operands:
        """Make a vector of small whole numbers, whose fp32 sum is exact in any order."""
        values, settings = _whole_numbers(self.elements, device), (self.elements, self.threads, self.items)
        return Operands((values,), values.new_empty(()), settings, values.sum, partial(values.sum, dtype=torch.float64))


class Wgmma(_Micro, frozen=True):
    """The settings of a square fp16 GEMM that uses Hopper's `wgmma` directly. `size` is the side of its matrices."""

    threads: Literal[128, 256, 512]

    motif = "wgmma"
    declared = "matmul_gemm"

    def __post_init__(self) -> None:
        if self.elements % 256:
            raise ValueError("size must be a multiple of 256")

    def operands(self, device: torch.device) -> Operands:
        """Make two random fp16 matrices, and an fp32 output for A B^T."""
        side = self.elements
        a, b = torch.randn(2, side, side, dtype=torch.float16, device=device).mul_(side**-0.25)
        output, reference = torch.empty(side, side, device=device), partial(torch.mm, a, b.T)
        return Operands((a, b), output, (side, self.threads), reference, lambda: a.float() @ b.float().T, 1e-2)
