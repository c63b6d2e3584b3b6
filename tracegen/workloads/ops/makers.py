"""The building blocks of the `ops` table.

An `Input` takes a shape, a dtype and a device, and returns a tensor. A `Maker` takes the same, and returns a callable
that runs one operation on inputs that it has made beforehand.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tracegen.workloads.ops.shapes import Shape
from tracegen.workloads.streams import Run

Maker = Callable[[Shape, torch.dtype, torch.device], Run]
Input = Callable[[Shape, torch.dtype, torch.device], Tensor]

_VOCABULARY = 30522


def feature_axis(shape: Shape) -> int:
    """Return the index of the feature axis: 1 (channels) for a 4-D shape, and the last axis for any other."""
    return 1 if len(shape) == 4 else len(shape) - 1


def normal(shape: Shape, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return a tensor of standard normal values."""
    return torch.empty(shape, dtype=dtype, device=device).normal_()


def near_one(shape: Shape, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return values from 0.99 to 1.01, which are safe to divide by, and to multiply thousands of times in fp16."""
    return torch.empty(shape, dtype=dtype, device=device).uniform_(0.99, 1.01)


def signs(shape: Shape, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return a tensor of random -1 and 1, as targets for a hinge loss."""
    return normal(shape, dtype, device).sign_()


def probabilities(shape: Shape, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return random values that sum to 1 along the last axis."""
    return normal(shape, dtype, device).softmax(-1)


def log_probabilities(shape: Shape, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the logarithms of random probabilities along the last axis."""
    return normal(shape, dtype, device).log_softmax(-1)


def features(shape: Shape, dtype: torch.dtype, device: torch.device) -> Tensor:
    """One value per feature, as a vector."""
    return normal((shape[feature_axis(shape)],), dtype, device)


def broadcast_features(shape: Shape, dtype: torch.dtype, device: torch.device) -> Tensor:
    """One value per feature, shaped to broadcast."""
    return features(shape, dtype, device).view(-1, *[1] * (len(shape) - 1 - feature_axis(shape)))


def positions(shape: Shape, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return a tensor of `shape` with random int64 indices into the feature axis. `dtype` is ignored."""
    return torch.randint(shape[feature_axis(shape)], shape, device=device)


def call(function: Callable[..., Any], *inputs: Input, **options: Any) -> Maker:
    """Return a Maker that calls `function` on one tensor from each of `inputs`, by default on one `normal` tensor."""

    def make(shape: Shape, dtype: torch.dtype, device: torch.device) -> Run:
        return partial(function, *(new(shape, dtype, device) for new in inputs or (normal,)), **options)

    return make


def along(function: Callable[..., Any], *inputs: Input, **options: Any) -> Maker:
    """As `call`, with the feature axis as `dim`."""

    def make(shape: Shape, dtype: torch.dtype, device: torch.device) -> Run:
        return call(function, *inputs, dim=feature_axis(shape), **options)(shape, dtype, device)

    return make


def conv(function: Callable[..., Tensor], size: int, depthwise: bool = False) -> Maker:
    """Return a Maker of a convolution with a kernel of side `size`, padded so that the output has the input's shape."""

    def make(shape: Shape, dtype: torch.dtype, device: torch.device) -> Run:
        channels, groups = shape[1], shape[1] if depthwise else 1
        weight = normal((channels, channels // groups, *[size] * (len(shape) - 2)), dtype, device)
        return partial(function, normal(shape, dtype, device), weight, padding=size // 2, groups=groups)

    return make


def upconv(function: Callable[..., Tensor], size: int) -> Maker:
    """A transposed convolution that doubles each side and halves the channels."""

    def make(shape: Shape, dtype: torch.dtype, device: torch.device) -> Run:
        weight = normal((shape[1], max(shape[1] // 2, 1), *[size] * (len(shape) - 2)), dtype, device)
        return partial(function, normal(shape, dtype, device), weight, stride=2, padding=size // 2 - 1)

    return make


def gemm(shape: Shape, dtype: torch.dtype, device: torch.device) -> Run:
    """Return a callable that multiplies [m, k] by [k, n], where `shape` is (m, k, n)."""
    m, k, n = shape
    return partial(torch.mm, normal((m, k), dtype, device), normal((k, n), dtype, device))


def bmm(shape: Shape, dtype: torch.dtype, device: torch.device) -> Run:
    """Return a callable that computes attention scores, Q K^T, for a `shape` of (batch, heads, tokens, features)."""
    queries, keys = (normal(shape, dtype, device).flatten(0, 1) for _ in range(2))
    return partial(torch.bmm, queries, keys.mT)


def matvec(shape: Shape, dtype: torch.dtype, device: torch.device) -> Run:
    """Return a callable that multiplies a tensor of `shape`, flattened to a matrix, by a vector along its last axis."""
    return partial(torch.mv, normal(shape, dtype, device).flatten(0, -2), normal(shape[-1:], dtype, device))


def cross_entropy(shape: Shape, dtype: torch.dtype, device: torch.device) -> Run:
    """Return a callable that computes the loss of random logits and targets, with the classes on the last axis."""
    logits = normal(shape, dtype, device).flatten(0, -2)
    return partial(F.cross_entropy, logits, torch.randint(shape[-1], (len(logits),), device=device))


def cast(shape: Shape, dtype: torch.dtype, device: torch.device) -> Run:
    """Return a callable that converts a tensor from fp32 to fp16, or from any other dtype to fp32."""
    target = torch.float16 if dtype == torch.float32 else torch.float32
    return partial(normal(shape, dtype, device).to, target)


def copy(shape: Shape, dtype: torch.dtype, device: torch.device) -> Run:
    """Return a callable that copies half of each row of a wider tensor, since a contiguous copy launches no kernel."""
    half = normal((*shape[:-1], 2 * shape[-1]), dtype, device)[..., : shape[-1]]
    return partial(normal(shape, dtype, device).copy_, half)


def transpose(shape: Shape, dtype: torch.dtype, device: torch.device) -> Run:
    """Return a callable that moves axis 1 last and copies: it swaps tokens and features, or puts channels last."""
    x = normal(shape, dtype, device)
    return lambda: x.movedim(1, -1).contiguous()


def embedding(shape: Shape, dtype: torch.dtype, device: torch.device) -> Run:
    """Return a callable that looks up random tokens in a table of BERT's vocabulary size. The result has `shape`."""
    table = normal((_VOCABULARY, shape[-1]), dtype, device)
    return partial(F.embedding, torch.randint(_VOCABULARY, shape[:-1], device=device), table)
