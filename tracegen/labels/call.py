"""What a profiler knows of one operator call, and reading its arguments by position.

Each function that reads an argument returns None if the profile lacks the value.
"""

import re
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


Shape = tuple[int, ...]

_NOT_TENSORS = ("", "Scalar", "ScalarList", "TensorList", "GenericList")


def shape(call: Call, index: int) -> Shape | None:
    """The sizes of a tensor argument; empty for a scalar."""
    sizes = call.dims[index] if index < len(call.dims) else None
    if not isinstance(sizes, list | tuple) or not all(isinstance(size, int) and size >= 0 for size in sizes):
        return None
    if not sizes and kind(call, index) in ("TensorList", "GenericList"):
        return None
    return tuple(sizes)


def kind(call: Call, index: int) -> str | None:
    """Return the argument's type as the profiler names it, such as `float`, `Scalar` or `TensorList`."""
    return call.types[index] if index < len(call.types) else None


def dtype(call: Call, index: int) -> str | None:
    """The element type of a tensor argument."""
    name = kind(call, index)
    return None if name in _NOT_TENSORS else name


def value(call: Call, index: int) -> str | None:
    """Return the text that the profiler recorded for a scalar or a list. Tensors have none."""
    return (call.values[index] or None) if index < len(call.values) else None


def number(call: Call, index: int) -> float | None:
    """Return a scalar argument as a float, or None if it is not a number."""
    try:
        return float(value(call, index) or "")
    except ValueError:
        return None


def integers(call: Call, index: int) -> Shape | None:
    """Return the whole numbers in an argument such as `[3, 3]`."""
    text = value(call, index)
    return None if text is None else tuple(int(digits) for digits in re.findall(r"-?\d{1,19}", text))
