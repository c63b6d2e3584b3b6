"""Parses recorded arguments, such as `((T([4, 8], f16), -1), {})`, from their syntax tree. Nothing is evaluated."""

import ast
import math
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from tracegen.system.errors import InputError

_DTYPES = {
    "bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "f64": torch.float64,
    "c32": torch.complex32, "c64": torch.complex64, "c128": torch.complex128, "b8": torch.bool,
    "u8": torch.uint8, "i8": torch.int8, "i16": torch.int16, "i32": torch.int32, "i64": torch.int64,
}  # fmt: skip
_NAMES: dict[str, Any] = {
    **_DTYPES,
    **{f"{module}{name}": float(name) for module in ("", "math.", "torch.") for name in ("inf", "nan")},
    **{
        f"torch.{name}": value
        for name, value in vars(torch).items()
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format)
    },
}
_FORM = "write them as ((T([4, 8], f16), 1), {})"


@dataclass(frozen=True)
class Limits:
    """How long the text of one call's arguments may be, and how deeply it may be nested."""

    max_bytes: int = 1 << 20
    max_depth: int = 50


@dataclass(frozen=True)
class Spec:
    """A recorded tensor."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    stride: tuple[int, ...] | None = None
    """None if it is contiguous."""
    layout: torch.layout = torch.strided
    coalesced: bool = False
    stored: int | None = None
    """How many values a sparse tensor holds, if that was recorded."""

    @property
    def numel(self) -> int:
        """The number of elements in the shape, including those that a sparse tensor does not store."""
        return math.prod(self.shape)

    def __repr__(self) -> str:
        """Variant names are digests of this text."""
        if self.layout != torch.strided:
            return f"ST({list(self.shape)}, {self.dtype}, {self.layout}, {self.coalesced}, {self.stored})"
        return f"T({list(self.shape)}, {self.dtype}, {self.stride})"


@dataclass(frozen=True)
class Case:
    """One parsed operator call, with a `Spec` in place of each tensor."""

    operator: str
    """`name.overload`, in the `aten` namespace."""
    args: list[Any]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        """The operator without its overload, such as `mm` for `mm.default`."""
        return self.operator.partition(".")[0]

    @property
    def text(self) -> str:
        """A canonical spelling, which is equal for equal calls however their records were written."""
        return f"aten.{self.operator} {self.args} {sorted(self.kwargs.items())}"

    @property
    def tensors(self) -> list[Spec]:
        """The tensors among the arguments, including those in lists: positional ones first, then by keyword."""
        return _specs([*self.args, *(value for _, value in sorted(self.kwargs.items()))])


def _specs(value: Any) -> list[Spec]:
    if isinstance(value, list):
        return [spec for item in value for spec in _specs(item)]
    return [value] if isinstance(value, Spec) else []


def parse(operator: str, arguments: str, limits: Limits) -> Case:
    """Turn an operator such as `aten.mm.default` and the text of its arguments into a Case, or raise `InputError`."""
    named = re.fullmatch(r"(?:torch\.ops\.)?aten(?:\.|::)(\w{1,100})(?:\.(\w{1,100}))?", operator.strip(), re.ASCII)
    if not named:
        raise InputError(f"{operator[:80]!r} is not an ATen operator; name one such as aten.mm.default")
    if len(arguments.encode(errors="replace")) > limits.max_bytes:
        raise too_long(limits)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(arguments.strip(), mode="eval")
        value = _value(tree.body, limits.max_depth)
    except InputError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"the arguments are cut short, malformed or nested too deeply; {_FORM}") from None
    match value:
        case [list(args), dict(kwargs)]:
            return Case(f"{named[1]}.{named[2] or 'default'}", args, kwargs)
    raise InputError(f"the arguments are not a tuple and a dictionary; {_FORM}")


def too_long(limits: Limits) -> InputError:
    """Make the error for arguments that exceed `limits.max_bytes`."""
    return InputError(f"the arguments are longer than {limits.max_bytes:,} bytes; raise kernel.max_argument_bytes")


def _value(node: ast.expr, room: int) -> Any:
    """Tuples become lists. `room` is how many more levels may open."""
    if room < 1 and isinstance(node, ast.Tuple | ast.List | ast.Dict | ast.Call):
        raise InputError("the arguments are nested too deeply; raise kernel.max_argument_depth")
    match node:
        case ast.Constant(int(number)) if number < 2**64:
            return number
        case ast.Constant(None | float() | complex() | str() as constant):
            return constant
        case ast.Tuple(items) | ast.List(items):
            return [_value(item, room - 1) for item in items]
        case ast.Name(name) if name in _NAMES:
            return _NAMES[name]
        case ast.Attribute(ast.Name(module), name) if f"{module}.{name}" in _NAMES:
            return _NAMES[f"{module}.{name}"]
        case ast.UnaryOp(ast.USub(), ast.Constant() | ast.Name() | ast.Attribute() as operand):
            if isinstance(positive := _value(operand, room), int | float | complex):
                return -positive
        case ast.Dict(keys, items):
            names = [key.value for key in keys if isinstance(key, ast.Constant) and isinstance(key.value, str)]
            if len(names) == len(items):
                return {name: _value(item, room - 1) for name, item in zip(names, items, strict=True)}
        case ast.Call(ast.Name(name), items, keywords) if name in _TENSORS:
            options = {str(keyword.arg): _value(keyword.value, room - 1) for keyword in keywords}
            try:
                return _TENSORS[name](*[_value(item, room - 1) for item in items], **options)
            except TypeError:
                raise InputError(f"{_quote(node)} is not a tensor; write T(sizes, dtype, stride=strides)") from None
    raise InputError(f"{_quote(node)} is not allowed; use only numbers, text, lists, dtypes, T(...) and ST(...)")


def _quote(node: ast.expr) -> str:
    return repr(ast.unparse(node)[:80])


def _sizes(values: Any) -> tuple[int, ...]:
    if not isinstance(values, list) or len(values) > 64 or not all(type(n) is int and n >= 0 for n in values):
        raise TypeError
    return tuple(values)


def contiguous(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the strides of a row-major tensor of this shape, in elements."""
    return tuple(math.prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape)))


def _dense(size: Any, dtype: Any, stride: Any = None) -> Spec:
    shape, steps = _sizes(size), None if stride is None else _sizes(stride)
    if not isinstance(dtype, torch.dtype) or (steps is not None and len(steps) != len(shape)):
        raise TypeError
    return Spec(shape, dtype, None if steps is None or steps == contiguous(shape) else steps)


def _sparse(size: Any, dtype: Any, layout: Any, is_coalesced: Any, nnz: Any = None) -> Spec:
    if not isinstance(layout, torch.layout) or layout == torch.strided:
        raise TypeError
    stored = None if nnz is None else _sizes([nnz])[0]
    return Spec(_dense(size, dtype).shape, dtype, None, layout, bool(is_coalesced), stored)


_TENSORS: dict[str, Callable[..., Spec]] = {"T": _dense, "ST": _sparse}
