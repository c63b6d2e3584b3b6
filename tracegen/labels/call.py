"""What a profiler knows of one operator call."""

from typing import Any

import msgspec


class Call(msgspec.Struct, frozen=True, omit_defaults=True):
    """An operator with its arguments, one entry per argument, as the PyTorch profiler reports them.

    All three tuples are empty in a profile recorded without shapes.
    """

    name: str
    dims: tuple[Any, ...] = ()
    """`Input Dims`: a sequence of sizes per tensor, empty for anything else."""
    types: tuple[str, ...] = ()
    """`Input type`, such as `float`, `c10::Half` or `Scalar`."""
    values: tuple[str, ...] = ()
    """`Concrete Inputs`: scalars and lists as text, empty for tensors."""
