"""Finds the operator that does a launch's work, and gives the cost of a call."""

from collections.abc import Sequence
from functools import lru_cache

from tracegen.costs import attention, compiled, convolutions, pointwise, products, reductions
from tracegen.costs.tensors import Cost, Formula, Unknown, known
from tracegen.labels.call import Call

_FORMULAS: dict[str, Formula] = {
    name: formula
    for module in (products, convolutions, attention, pointwise, reductions)
    for name, formula in module.FORMULAS.items()
}
_WORKERS = {*_FORMULAS, *pointwise.LISTS, *convolutions.GRADIENTS}


@lru_cache(maxsize=4096)
def _key(operator: str) -> str | None:
    """The operator's name in the tables. One that works in place has the formula of the one that does not."""
    name = operator.removeprefix("aten::")
    if "::" not in operator:
        return None
    return next((key for key in (name, name.removesuffix("_")) if key in _WORKERS or key in products.WRAPPERS), None)


def worker(operators: Sequence[str]) -> int:
    """The position of the operator that does the work, among nested ones that are listed outermost first.

    It is the outermost that has a formula and is no wrapper, such as `aten::addmm` in `linear > addmm > copy_`, or
    else the innermost. Autocast and tensor subclasses call an operator again with other arguments, and a product may
    call another product. Then the inner call has the real shapes and types.
    """
    keys = [_key(name) for name in operators]
    found = [i for i, key in enumerate(keys) if key in _WORKERS]
    if not found:
        return len(keys) - 1
    outer = keys[found[0]]
    alike = products.FORMULAS if outer in products.FORMULAS else (outer,)
    return max(i for i in found if keys[i] in alike)


def has_formula(operator: str) -> bool:
    """Whether `cost_of` can give a cost for this operator."""
    return _key(operator) is not None or compiled.is_compiled(operator)


def needs_parent(operator: str) -> bool:
    """Whether `cost_of` reads shapes from the call around this operator."""
    return _key(operator) in convolutions.GRADIENTS


def cost_of(call: Call, parent: Call | None = None, list_width: int | None = None) -> Cost:
    """The FLOPs and the least bytes of a call; None for whatever its recorded arguments do not settle.

    `parent` is the call around it. `list_width` is the bytes per element in its lists of tensors, if it has any.
    """
    key = _key(call.name)
    try:
        if compiled.is_compiled(call.name):
            return compiled.cost(call)
        if key in pointwise.LISTS:
            return pointwise.over_lists(call, list_width)
        if key in convolutions.GRADIENTS:
            return convolutions.one_gradient(call, known(parent))
        return (_FORMULAS.get(known(key)) or products.WRAPPERS[known(key)])(call)
    except Unknown:
        return Cost()


def data_bytes(call: Call, cost: Cost, list_width: int | None = None) -> int:
    """How much memory a call with this cost touches. What it changes in place counts once."""
    try:
        if compiled.is_compiled(call.name):
            return known(compiled.data_bytes(call))
        return known(cost.bytes) - pointwise.rewritten(call, list_width)
    except Unknown:
        return cost.bytes or 0
