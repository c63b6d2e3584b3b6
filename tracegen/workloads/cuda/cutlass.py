"""The CUTLASS motifs: GEMMs, D = A B^T + beta C, and fused attention."""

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
_SHARPNESS = 3
"""Scales the queries. A flat softmax would average every result to near 0, and hide a wrong mask."""


class _Product(Problem, frozen=True):
    shape: tuple[Extent, Extent, Extent]
    """M, N and K."""

    declared: ClassVar[str] = "matmul_gemm"

    @property
    def size_name(self) -> str:
        """M, N and K, as in `m1024_n8192_k4096`."""
        return "m{}_n{}_k{}".format(*self.shape)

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
    """An upper limit: 2, 4 and 8 need 2, 3 and 6 tiles along both sides. On Hopper, CUTLASS pads the tiles along M to
    a multiple of twice the swizzle, so 8 with 8 such tiles schedules twice as many as the shape needs."""
    beta: Annotated[int, msgspec.Meta(ge=0, le=9)]

    motif = "cutlass_gemm"
    family = "gemm"  # the dense GEMMs of one shape stay on one side of a split
    suffix = "_r{raster}_s{swizzle}_b{beta}"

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
    family = "gemm"

    def operands(self, device: torch.device) -> Operands:
        """Make random A and B in e4m3. The PyTorch equivalent is `_scaled_mm` with scales of 1."""
        a, b, c = self._matrices(device)
        a, b, one = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), torch.ones((), device=device)
        return self._operands((a, b, c), partial(torch._scaled_mm, a, b.T, one, one, out_dtype=torch.float16))


class SparseGemm(_Product, frozen=True):
    """The settings of an fp16 GEMM whose A has 2:4 structured sparsity."""

    motif = "cutlass_sparse_gemm"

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


class Attention(Problem, frozen=True):
    """The settings of CUTLASS's fused fp16 attention, forward only. `depth` is the head dimension."""

    batch_heads: tuple[Count, Count]
    length: Annotated[int, msgspec.Meta(gt=0, lt=2**31, multiple_of=128)]
    depth: Literal[64, 128]
    causal: bool

    motif = "cutlass_fmha"
    declared = "attention_scaled_dot_product"

    @property
    def size_name(self) -> str:
        """Batch, heads, sequence length and head dimension, as in `b4h16_q1024_d128`."""
        return "b{}h{}_q{}_d{}".format(*self.batch_heads, self.length, self.depth)

    @property
    def variant(self) -> str:
        """The size and the mask, as in `b4h16_q1024_d128_causal`; `no` stands for no mask."""
        return f"{self.size_name}_{'causal' if self.causal else 'no'}"

    def operands(self, device: torch.device) -> Operands:
        """Make random fp16 queries, keys and values of shape [batch, heads, length, depth]."""
        shape = (*self.batch_heads, self.length, self.depth)
        q, k, v = torch.randn(3, *shape, dtype=torch.float16, device=device)
        q.mul_(_SHARPNESS)

        def reference() -> Tensor:
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)

        def expected() -> Tensor:
            heads = zip(*(x.flatten(0, 1).float() for x in (q, k, v)), strict=True)
            return torch.stack([self._head(*head) for head in heads]).view(shape)

        return Operands((q, k, v), torch.empty_like(q), (*shape, self.causal), reference, expected, 1e-2)

    def _head(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = q @ k.T * self.depth**-0.5
        if self.causal:
            scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu_(1), -torch.inf)
        return scores.softmax(-1) @ v
