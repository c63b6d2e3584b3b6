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
"""M, N or K. It is a multiple of 16, since rows must be aligned to 16 bytes, also in fp8 and after 2:4 compression."""
_RASTERS = "HMN"
_TOLERANCE = 1e-2
_USUAL_COUNT = 8


class _Product(Problem, frozen=True):
    shape: tuple[Extent, Extent, Extent]
    """M, N and K."""

    declared: ClassVar[str] = "matmul_gemm"

    @property
    def size_name(self) -> str:
        """M, N and K, as in `m1024_n8192_k4096`."""
        return "m{}_n{}_k{}".format(*self.shape)

    @property
    def variant(self) -> str:
        """The shape alone, for a GEMM that has no other settings."""
        return self.size_name

    @property
    def group(self) -> str:
        """The shape without the motif, so that the dense GEMMs of one shape stay on one side of a split."""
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
    """The settings of an fp16 GEMM: its shape, the order and swizzle of its tiles, and the factor `beta` of C."""

    raster: Literal["H", "M", "N"]
    swizzle: Literal[1, 2, 4, 8]
    beta: Annotated[int, msgspec.Meta(ge=0, le=9)]

    motif = "cutlass_gemm"

    @property
    def variant(self) -> str:
        """The shape, raster order, swizzle and beta, as in `m4096_n4096_k4096_rH_s1_b0`."""
        return f"{self.size_name}_r{self.raster}_s{self.swizzle}_b{self.beta}"

    def operands(self, device: torch.device) -> Operands:
        """Make random fp16 A, B and C. The PyTorch equivalent is `addmm`, or `mm` where beta is 0."""
        a, b, c = self._matrices(device)
        reference = partial(torch.addmm, c, a, b.T, beta=self.beta) if self.beta else partial(torch.mm, a, b.T)
        return self._operands((a, b, c), reference, self.raster, self.swizzle, self.beta)


class OverlappedGemm(Gemm, frozen=True):
    """A `Gemm` with Hopper's ping-pong schedule, in which one tile's epilogue overlaps the next tile's math."""

    motif = "cutlass_ws_overlap"


class Fp8Gemm(_Product, frozen=True):
    """The settings of a GEMM with e4m3 inputs and an fp16 result."""

    motif = "cutlass_fp8_gemm"

    def operands(self, device: torch.device) -> Operands:
        """Make random A and B in e4m3. The PyTorch equivalent is `_scaled_mm` with scales of 1."""
        a, b, c = self._matrices(device)
        a, b, one = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), torch.ones((), device=device)
        return self._operands((a, b, c), partial(torch._scaled_mm, a, b.T, one, one, out_dtype=torch.float16))


class SparseGemm(_Product, frozen=True):
    """The settings of an fp16 GEMM whose A has 2:4 structured sparsity."""

    motif = "cutlass_sparse_gemm"

    @property
    def group(self) -> str:
        """The motif and the shape, which keeps it apart from the dense GEMMs of that shape."""
        return f"{self.motif}:{self.size_name}"

    def operands(self, device: torch.device) -> Operands:
        """Make random fp16 matrices, and zero two of every four elements of A. The library compresses A itself."""
        a, b, c = self._matrices(device)
        patterns = torch.tensor([[i in pair for i in range(4)] for pair in combinations(range(4), 2)], device=device)
        zeros = patterns[torch.randint(len(patterns), (a.numel() // 4,), device=device)]
        a.masked_fill_(zeros.view_as(a), 0)
        return self._operands((a, b, c), partial(torch.mm, a, b.T))


class GroupedGemm(_Product, frozen=True):
    """The settings of `count` fp16 GEMMs of one shape that run in one launch."""

    count: Count

    motif = "cutlass_grouped_gemm"
    declared = "matmul_bmm"

    @property
    def variant(self) -> str:
        """The shape, followed by the count, as in `_g4`, unless that is the usual 8."""
        return self.size_name if self.count == _USUAL_COUNT else f"{self.size_name}_g{self.count}"

    @property
    def group(self) -> str:
        """The motif, the shape and the count, so each variant is a group of its own."""
        return f"{self.motif}:{self.variant}"

    def operands(self, device: torch.device) -> Operands:
        """Make `count` random fp16 matrices for each of A, B and C. The PyTorch equivalent is `bmm`."""
        a, b, c = self._matrices(device, self.count)
        return self._operands((a, b, c), partial(torch.bmm, a, b.mT))
