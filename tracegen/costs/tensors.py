"""What the formulas share: the tensors of a recorded call, and the cost that they give."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple, TypeVar

from tracegen.labels.call import Call, Shape, by_name

_T = TypeVar("_T")
_MOST_ELEMENTS, _MOST_AXES = 2**48, 64
_NOT_TENSORS = ("Int", "Bool", "Double", "None", "String", "Device")
"""How profiles from 2021 name scalars, besides the names that `Call.dtype` knows."""
WIDTHS = by_name({
    "bool int8 uint8 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2": 1,
    "int16 uint16 float16 bfloat16": 2,
    "int32 uint32 float32": 4,
    "int64 uint64 float64 complex64": 8,
    "complex128": 16,
})  # fmt: skip
"""Bytes per element."""
_TORCH_NAMES = {
    "float": "float32", "double": "float64", "half": "float16", "signed char": "int8", "unsigned char": "uint8",
    "short": "int16", "short int": "int16", "int": "int32", "long": "int64", "long int": "int64",
    "long long": "int64", "__int64": "int64", "complex<float>": "complex64", "complex<double>": "complex128",
}  # fmt: skip


class Unknown(Exception):
    """The profile lacks what a formula needs, or has arguments that the operator would not accept."""


class Cost(NamedTuple):
    """The work of one operator call. None is unknown."""

    flops: int | None = None
    bytes: int | None = None
    """The least traffic: each input is read once, and each output is written once."""
    multiplies: str | None = None
    """The element type of a product, convolution or attention; empty if unknown. None for any other operator."""


Formula = Callable[[Call], Cost]


class Tensor(NamedTuple):
    """A tensor's sizes, and its element type by PyTorch's name, which is empty if unknown.

    One that is passed twice counts twice.
    """

    shape: Shape
    dtype: str
    overlap: tuple[int, int] | None = None
    """For an argument that overlaps itself, as after `expand`: its position, and how many elements it has in memory."""

    @property
    def numel(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def stored(self) -> int:
        """The number of elements in memory."""
        return self.overlap[1] if self.overlap else self.numel

    def sized(self, *shape: int) -> "Tensor":
        """A tensor of the same type with other sizes."""
        return Tensor(shape, self.dtype)


def require(condition: object) -> None:
    """Raise `Unknown` unless the condition holds."""
    if not condition:
        raise Unknown


def known(value: _T | None) -> _T:
    """Return the value, or raise `Unknown` if it is None."""
    if value is None:
        raise Unknown
    return value


@lru_cache(maxsize=256)
def torch_name(recorded: str) -> str:
    """PyTorch's name for a C++ type: `bfloat16` for `c10::BFloat16`."""
    name = recorded.rpartition("c10::")[2].lower()
    return _TORCH_NAMES.get(name, name)


def element_type(call: Call, index: int) -> str | None:
    """PyTorch's name for a tensor argument's type. None for any other argument, or if types were not recorded."""
    recorded = call.dtype(index)
    return None if recorded is None or recorded in _NOT_TENSORS else torch_name(recorded)


def optional(call: Call, index: int) -> Tensor | None:
    """The tensor at this position, or None if the argument is anything else."""
    if not 0 <= index < len(call.dims):
        return None
    dtype = element_type(call, index)
    if call.types and not dtype:
        return None
    shape = known(call.shape(index))
    require(len(shape) <= _MOST_AXES and math.prod(filter(None, shape)) <= _MOST_ELEMENTS)
    stored = _stored(shape, call.strides[index] if index < len(call.strides) else None)
    return (
        Tensor(shape, dtype or "", (index, stored) if stored < math.prod(shape) else None) if shape or dtype else None
    )


def _stored(shape: Shape, strides: object) -> int:
    """The elements along the axes that move, or fewer if those span less memory."""
    if not isinstance(strides, list | tuple) or len(strides) != len(shape) or not all(shape):
        return math.prod(shape)
    require(all(isinstance(stride, int) for stride in strides))
    moving = [(size, abs(stride)) for size, stride in zip(shape, strides, strict=True) if stride]
    return int(min(math.prod(size for size, _ in moving), 1 + sum((size - 1) * stride for size, stride in moving)))


def tensor(call: Call, index: int) -> Tensor:
    """The tensor at this position. Raises `Unknown` if there is none."""
    return known(optional(call, index))


def tensors(call: Call, positions: Iterable[int]) -> list[Tensor]:
    """The arguments at these positions that are tensors."""
    return [found for index in positions if (found := optional(call, index))]


def integer(call: Call, index: int) -> int:
    """An integer argument. Raises `Unknown` if it was not recorded."""
    numbers = known(call.integers(index))
    require(len(numbers) == 1)
    return numbers[0]


def per_axis(call: Call, index: int, axes: int) -> Shape:
    """An argument such as a stride, of which one number may stand for all axes."""
    numbers = known(call.integers(index))
    require(len(numbers) in (1, axes))
    return numbers * (axes // len(numbers))


def flags(call: Call, index: int, count: int = 1) -> list[bool]:
    """A boolean argument, or a list of `count` booleans such as an output mask."""
    words = known(call.value(index)).strip("[]").split(", ")
    require(len(words) == count and set(words) <= {"True", "False"})
    return [word == "True" for word in words]


def broadcast(*shapes: Shape) -> Shape:
    """The shape that these broadcast to."""
    sizes = [set(axis) - {1} or {1} for axis in zip_longest(*map(reversed, shapes), fillvalue=1)]
    require(all(len(axis) == 1 for axis in sizes))
    return tuple(axis.pop() for axis in reversed(sizes))


def traffic(*moved: Tensor) -> int | None:
    """The bytes of these tensors, or None if an element type is unknown.

    An argument is read as it lies in memory. Where it is listed again, it stands for a whole result of its shape.
    """
    if any(t.dtype not in WIDTHS for t in moved):
        return None
    return sum((t.numel if t in moved[:i] else t.stored) * WIDTHS[t.dtype] for i, t in enumerate(moved))
