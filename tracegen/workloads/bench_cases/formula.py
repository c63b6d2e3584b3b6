"""A case's bandwidth formula, worked out from its syntax tree."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from tracegen.workloads.bench_cases.schema import DTYPES

_ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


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
