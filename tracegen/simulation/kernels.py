"""The kinds of kernel that the estimator knows, each sized from its tensors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tracegen.costs.products import Product
from tracegen.simulation.h100 import SMS, TENSOR_TIME, WARP, Kernel
from tracegen.simulation.torch_internals import stored_values


class Arithmetic(NamedTuple):
    """Instructions per element on the multiply-add, transcendental and integer pipes."""

    fma: float
    xu: float
    alu: float


class Op(NamedTuple):
    """An operator call, or the part of one that a kernel does, with the tensors that it reads and writes."""

    name: str
    cost: Arithmetic
    ins: list[Tensor]
    outs: list[Tensor]
    args: dict[str, Any] = {}  # noqa: RUF012
    backward: bool = False

    @property
    def largest(self) -> Tensor:
        """The input with the most elements."""
        return max(self.ins, key=Tensor.numel)


def elements(tensor: Tensor) -> int:
    """Return how many elements a tensor stores, without a sparse tensor's zeros or the repeats of a broadcast.

    A sparse tensor on the meta device may not keep its stored values, and then counts as empty.
    """
    if tensor.layout != torch.strided:
        return stored_values(tensor).numel()
    return math.prod(n if step else min(n, 1) for n, step in zip(tensor.shape, tensor.stride(), strict=True))


def size(tensors: Sequence[Tensor]) -> int:
    """Return the total bytes of the elements that the tensors store."""
    return sum(elements(t) * t.element_size() for t in tensors)


def steps(tensor: Tensor) -> list[int]:
    """Return the tensor's strides, leaving out axes of length 1, whose strides do not affect the layout."""
    strides = tensor.stride() if tensor.layout == torch.strided else (0,) * tensor.dim()
    return [step for n, step in zip(tensor.shape, strides, strict=True) if n > 1]


def is_dense(tensor: Tensor) -> bool:
    """Whether the tensor's elements occupy one block of memory without gaps, in any order of axes."""
    if tensor.layout != torch.strided:
        return False
    return sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)) < tensor.numel()


def _blocks(items: float, per_block: float) -> int:
    return max(math.ceil(items / per_block), 1)


def _over(op: Op, count: float) -> Kernel:
    """The operator's arithmetic on each of `count` elements. Narrow floats are widened and narrowed on the way."""
    conversions = sum(t.element_size() < 4 and t.is_floating_point() for t in (*op.ins, *op.outs)) / 2
    return Kernel(
        op.name,
        read=size(op.ins),
        written=size(op.outs),
        blocks=1,
        registers=min(16 + 2 * round(sum(op.cost) ** 0.5 + len(op.ins)), 64),
        fma=count * op.cost.fma,
        xu=count * op.cost.xu,
        alu=count * (op.cost.alu + conversions),
        width=(op.ins or op.outs)[0].element_size(),
    )


def pointwise(op: Op) -> Kernel:
    """Model an elementwise kernel. It is vectorised if all tensors have one dense layout, and else computes offsets."""
    out = op.outs[0]
    count, layout = max(map(elements, op.outs)), steps(out)
    kernel = _over(op, count)
    if is_dense(out) and all(steps(t) == layout for t in op.ins):
        return replace(kernel, blocks=_blocks(count, 1024), width=16)
    fastest = layout.index(min(layout)) if layout else 0
    jump = max((steps(t)[fastest] for t in op.ins if layout and t.shape == out.shape), default=1)
    return replace(
        kernel,
        blocks=_blocks(count, 512),
        alu=kernel.alu + 4 * count,
        fma=kernel.fma + 4 * count,
        spread=min(max(jump, 1), max(32 / kernel.width, 1)),
        reuse=max(count * sum(t.element_size() for t in op.ins) / max(kernel.read, 1), 1),
    )


def rows(op: Op, length: int, inner: bool = True, passes: float = 1) -> Kernel:
    """Model a reduction over rows of `length` elements, which reads its input `passes` times.

    If the rows are contiguous in memory (`inner`), several threads share each. Otherwise each thread takes one row.
    """
    count, length = max(max(map(elements, op.ins), default=1), 1), max(length, 1)
    kernel = _over(op, count)
    kernel = replace(kernel, reuse=max(passes, 1), threads=512, registers=kernel.registers + 8)
    if not inner:
        return replace(kernel, threads=128, blocks=max(_blocks(count / length, 128), _blocks(count, 2**15)))
    team = min(2 ** math.ceil(math.log2(max(length / 16, WARP))), 512)
    blocks = max(_blocks(count / length * team, 512), min(_blocks(count, 2**15), 4 * SMS))
    exchanges = blocks * 512 * passes
    return replace(
        kernel,
        blocks=blocks,
        width=4 * kernel.width,
        shared=exchanges * math.log2(team),
        barriers=exchanges * math.log2(team / WARP),
        shared_memory=2048 if team > WARP else 16,
        lanes=length / (math.ceil(length / WARP) * WARP),
    )


def scan(op: Op, length: int, inner: bool) -> Kernel:
    """Model a prefix scan or sort over rows of `length` elements: as `rows`, with more shared memory and barriers."""
    kernel, count = rows(op, length, inner), elements(op.ins[0])
    if not inner:
        return kernel
    return replace(kernel, width=kernel.width / 4, shared=8 * count, barriers=3 * count, shared_memory=4096)


def window(op: Op, taps: float) -> Kernel:
    """Model a pooling or depthwise kernel, in which one thread per output reads `taps` neighbouring inputs."""
    count, inputs = elements(op.outs[0]), elements(op.ins[0])
    kernel = _over(op, count * taps)
    return replace(
        kernel,
        blocks=_blocks(count, 256),
        threads=256,
        alu=kernel.alu + count * (12 + taps),
        reuse=max(count * taps / max(inputs, 1), 1),
        spread=max(math.sqrt(inputs / max(count, 1)), 1),
        lanes=0.9,
    )


def indexed(op: Op, count: int, indices: Sequence[Tensor], scatter: bool, add: bool) -> Kernel:
    """Model a gather or `scatter` of `count` elements of the output's dtype, with atomics if `add` is set.

    The more elements each index moves, the better the accesses coalesce.
    """
    width = op.outs[0].element_size()
    run = max(count / max(max(map(elements, indices), default=1), 1), 1)
    kernel = Kernel(op.name, count * width + size(indices), count * width, _blocks(count, 512), width=width)
    spread = max(32 / (width * run), 1)
    return replace(
        kernel,
        fma=3 * count,
        alu=count * (4 + 6 / run),
        written=kernel.written * (math.sqrt(spread) if scatter else 1),
        spread=1 if scatter else spread,
        atomics=count if add else 0,
    )


def product(op: Op, sizes: Product, tf32: bool) -> Kernel:
    """Model a batch of tiled GEMMs. They use tensor cores, except in fp64, and fp32 without `tf32`."""
    m, n, k, batch = sizes
    width = op.ins[0].element_size()
    if min(m, n) == 1:
        return rows(op._replace(cost=Arithmetic(1, 0, 0)), k)
    tile = 128 if batch * _blocks(m, 128) * _blocks(n, 128) >= SMS else 64
    blocks = batch * _blocks(m, tile) * _blocks(n, tile)
    padded = blocks * tile * tile * k
    kernel = Kernel(op.name, size(op.ins), size(op.outs), blocks, 2 * tile, alu=padded / 256 + 4 * batch * m * n)
    loaded = sizes.flops // 2 / tile * width / 2  # neighbouring blocks share their loads
    kernel = replace(kernel, reuse=max(loaded / max(kernel.read, 1), 1), barriers=padded / 2048)
    if width > 4 or (width == 4 and not tf32):
        return replace(kernel, fma=padded * width / 4, shared=padded / 16, registers=tile, shared_memory=256 * tile)
    return replace(
        kernel,
        tensor=2 * padded * TENSOR_TIME[width],
        fma=batch * m * n,
        shared=batch * m * n / 4,
        threads=3 * tile,
        registers=168,
        shared_memory=1536 * tile,
        tma=True,
    )
