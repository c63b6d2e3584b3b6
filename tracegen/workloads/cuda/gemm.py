"""The CUTLASS GEMMs: D = A B^T + beta C."""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Annotated, ClassVar, Literal

import msgspec
import torch
from torch import Tensor

from tracegen.workloads.cuda.problem import Count, Operands, Problem

Extent = Annotated[int, msgspec.Meta(gt=0, lt=2**31, multiple_of=16)]
"""Rows must be aligned to 16 bytes, in fp8 and after compression too."""
_RASTERS = "HMN"
_TOLERANCE = 1e-2
_USUAL_COUNT = 8


class _Product(Problem, frozen=True):
    shape: tuple[Extent, Extent, Extent]
    """M, N and K."""

    declared: ClassVar[str] = "matmul_gemm"

    @property
    def size_name(self) -> str:
        return "m{}_n{}_k{}".format(*self.shape)

    @property
    def variant(self) -> str:
        return self.size_name

    @property
    def group(self) -> str:
        return f"gemm:{self.size_name}"

    def _matrices(self, device: torch.device, *batch: int) -> tuple[Tensor, Tensor, Tensor]:
        """A, B and C, scaled so that the product and C both have a variance of 1."""
        m, n, k = self.shape
        normal = partial(torch.randn, *batch, dtype=torch.float16, device=device)
        return normal(m, k).mul_(k**-0.25), normal(n, k).mul_(k**-0.25), normal(m, n)

    def _operands(
        self,
        matrices: tuple[Tensor, Tensor, Tensor],
        reference: Callable[[], Tensor],
        raster: str = "H",
        swizzle: int = 1,
        beta: int = 0,
    ) -> Operands:
        a, b, c = matrices
        settings = (*self.shape, _RASTERS.index(raster), swizzle, beta, c.shape[:-2].numel())

        def expected() -> Tensor:
            return (a.float() @ b.float().mT).add_(c, alpha=beta)

        return Operands(matrices, torch.empty_like(c), settings, reference, expected, _TOLERANCE)


class Gemm(_Product, frozen=True):
    raster: Literal["H", "M", "N"]
    swizzle: Literal[1, 2, 4, 8]
    beta: Annotated[int, msgspec.Meta(ge=0, le=9)]

    motif = "cutlass_gemm"

    @property
    def variant(self) -> str:
        return f"{self.size_name}_r{self.raster}_s{self.swizzle}_b{self.beta}"

    def operands(self, device: torch.device) -> Operands:
        a, b, c = self._matrices(device)
        reference = partial(torch.addmm, c, a, b.T, beta=self.beta) if self.beta else partial(torch.mm, a, b.T)
        return self._operands((a, b, c), reference, self.raster, self.swizzle, self.beta)


class OverlappedGemm(Gemm, frozen=True):
    motif = "cutlass_ws_overlap"


class Fp8Gemm(_Product, frozen=True):
    motif = "cutlass_fp8_gemm"

    def operands(self, device: torch.device) -> Operands:
        a, b, c = self._matrices(device)
        a, b, one = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), torch.ones((), device=device)
        return self._operands((a, b, c), partial(torch._scaled_mm, a, b.T, one, one, out_dtype=torch.float16))


class SparseGemm(_Product, frozen=True):
    motif = "cutlass_sparse_gemm"

    @property
    def group(self) -> str:
        return f"{self.motif}:{self.size_name}"

    def operands(self, device: torch.device) -> Operands:
        a, b, c = self._matrices(device)
        patterns = torch.tensor([[i in pair for i in range(4)] for pair in combinations(range(4), 2)], device=device)
        zeros = patterns[torch.randint(len(patterns), (a.numel() // 4,), device=device)]
        a.masked_fill_(zeros.view_as(a), 0)
        return self._operands((a, b, c), partial(torch.mm, a, b.T))


class GroupedGemm(_Product, frozen=True):
    count: Count

    motif = "cutlass_grouped_gemm"
    declared = "matmul_bmm"

    @property
    def variant(self) -> str:
        return self.size_name if self.count == _USUAL_COUNT else f"{self.size_name}_g{self.count}"

    @property
    def group(self) -> str:
        return f"{self.motif}:{self.variant}"

    def operands(self, device: torch.device) -> Operands:
        a, b, c = self._matrices(device, self.count)
        return self._operands((a, b, c), partial(torch.bmm, a, b.mT))
