"""An operator benchmark file, the tensors that it describes, and its bandwidth formulas."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import msgspec
import torch
from torch import Tensor

DTYPES = {
    name: getattr(torch, name)
    for name in ("float16", "bfloat16", "float32", "float64", "int8", "int32", "int64", "uint8", "uint32", "bool")
}
_ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}

Size = Annotated[int, msgspec.Meta(ge=0, lt=2**40)]


class Data(msgspec.Struct):
    """A tensor's explicit content: one `value` for every element, or all its `values` in row-major order."""

    kind: Literal["constant", "values"]
    value: float | bool = 0
    values: list[int | float | bool] = []


class Operand(msgspec.Struct):
    """An input or output of a case: its shape and dtype, and either its `data` or a distribution to draw from."""

    shape: Annotated[tuple[Size, ...], msgspec.Meta(max_length=32)] | None = None
    dtype: str = "float32"
    dist: Literal["normal", "uniform", "linearMod", "empty"] = "normal"
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)] = 0
    scale: float = 1
    offset: float = 0
    mod: Annotated[int, msgspec.Meta(gt=0, lt=2**62)] = 256
    data: Data | None = None

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise ValueError(f"dtype {self.dtype!r} is not one of {', '.join(DTYPES)}")
        if self.data and self.data.kind == "values":
            self.shape = (len(self.data.values),) if self.shape is None else self.shape
            if len(self.data.values) != math.prod(self.shape):
                raise ValueError(f"{len(self.data.values)} values do not fill the shape {list(self.shape)}")

    def tensor(self, device: torch.device) -> Tensor:
        """Create the tensor on `device`. Random values come from `seed`, so they repeat from call to call."""
        assert self.shape is not None
        dtype = DTYPES[self.dtype]
        exact = torch.float64 if dtype.is_floating_point else torch.int64
        if self.data and self.data.kind == "values":
            return torch.tensor(self.data.values, dtype=exact).to(device, dtype).view(self.shape)
        if self.data:
            return torch.tensor(self.data.value, dtype=exact).to(device, dtype).expand(self.shape).contiguous()
        values = torch.empty(self.shape, device=device)
        generator = None if device.type == "meta" else torch.Generator(device).manual_seed(self.seed)
        if self.dist == "linearMod":
            values = (torch.arange(values.numel(), device=device) % self.mod).view(self.shape).float()
        elif self.dist == "uniform":
            values.uniform_(-1, 1, generator=generator)
        else:
            values.normal_(generator=generator)
        values = values.mul_(self.scale).add_(self.offset)
        return values.to(dtype) if dtype.is_floating_point else values.long().to(dtype)


class Metric(msgspec.Struct):
    """A figure that a case asks for. Only the type `bandwidth` is used: its `value` is a formula for bytes moved."""

    type: str = ""
    value: str | float = ""


class Bench(msgspec.Struct):
    """The `bench` section of a case, which lists the figures to report."""

    metrics: list[Metric] = []


class Case(msgspec.Struct):
    """One call of the file's operator. `attrs` are the operator's attributes, and formulas may also use `vars`."""

    inputs: dict[str, Operand]
    outputs: dict[str, Operand] = {}
    name: str = "case"
    preset: str | None = None
    attrs: dict[str, Any] = {}
    vars: dict[str, Any] = {}
    bench: Bench = msgspec.field(default_factory=Bench)

    def __post_init__(self) -> None:
        for name, operand in self.inputs.items():
            if operand.shape is None:
                raise ValueError(f"input {name!r} has no shape")


class BenchFile(msgspec.Struct):
    """A whole file: its cases, and the values that each tuning parameter may take."""

    cases: list[Case]
    tunable_space: dict[str, list[Any]] = msgspec.field(default_factory=dict, name="tunableSpace")


def evaluate(formula: str, names: Mapping[str, Mapping[str, Any]], max_bytes: int, max_depth: int) -> float:
    """The value of `formula` over `args.*` and `shapes.*`. Raises ValueError for anything else in it."""

    def value(node: ast.expr, depth: int) -> Any:
        if depth > max_depth:
            raise ValueError(f"it is nested more deeply than kernel.max_formula_depth={max_depth}")
        match node:
            case ast.Constant(int() | float() | str() as constant):
                return constant
            case ast.Attribute(ast.Name(space), key) if key in names.get(space, {}):
                return names[space][key]
            case ast.Subscript(shape, index):
                return value(shape, depth + 1)[int(value(index, depth + 1))]
            case ast.UnaryOp(ast.USub(), operand):
                return -float(value(operand, depth + 1))
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return _ARITHMETIC[type(sign)](float(value(left, depth + 1)), float(value(right, depth + 1)))
            case ast.Call(ast.Name("numel"), [argument], []):
                return math.prod(map(float, value(argument, depth + 1)))
            case ast.Call(ast.Name("dtypeBytes"), [argument], []):
                return DTYPES[value(argument, depth + 1)].itemsize
        written = (ast.get_source_segment(formula, node) or "")[:60]
        raise ValueError(f"{written!r} is not a number, + - * /, numel, dtypeBytes, or one of its args.* or shapes.*")

    formula = formula.strip()
    if len(formula.encode(errors="replace")) > max_bytes:
        raise ValueError(f"it is longer than kernel.max_formula_bytes={max_bytes}")
    try:
        result = float(value(ast.parse(formula, mode="eval").body, 0))
    except (SyntaxError, RecursionError, MemoryError, TypeError, LookupError, ArithmeticError) as error:
        raise ValueError(f"it cannot be evaluated ({type(error).__name__}: {error})") from None
    if not 0 <= result < math.inf:
        raise ValueError(f"it gives {result}, which is not a number of bytes")
    return result
