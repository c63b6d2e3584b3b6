"""CUTLASS's fused attention."""

from typing import Annotated, Literal

import msgspec
import torch
from torch import Tensor

from tracegen.workloads.cuda.problem import Count, Operands, Problem

_SHARPNESS = 3
"""Scales the queries. A flat softmax would average every result to near 0, and hide a wrong mask."""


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

    @property
    def group(self) -> str:
        """The motif and the size, so that the causal and the unmasked variant stay on one side of a split."""
        return f"{self.motif}:{self.size_name}"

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
