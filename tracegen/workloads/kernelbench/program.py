"""Reads a problem file, checks its form, and turns it into a Program on one device, at one dtype."""

import ast
import symtable
import sys
import traceback
import warnings
import weakref
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from tracegen.system.text import as_utf8
from tracegen.workloads.base import Program, Skip, tensors_in

_REQUIRED = ("Model", "get_inputs", "get_init_inputs")
_MODULE = "tracegen_problem"


def build(path: Path, dtype: torch.dtype | None, seed: int, device: torch.device) -> Program:
    """Run a problem file, create its model and inputs on `device`, and return a Program for one forward pass.

    Floating-point tensors are converted to `dtype`. If that is None, they keep the types that the file gives them.
    """
    place = partial(_placed, device=device, dtype=dtype)
    torch.manual_seed(seed)
    with _users_code(path, device, dtype):
        with device, _loaded(path) as module:
            _place_attributes(module, place)
            model = _model(module, device).to(device=device)
            for part in model.modules():
                _place_attributes(part, place)
            model._apply(place)
            inputs = _inputs(module, place)
        originals: dict[int, Tensor] = {}
        if overwritten := _overwritten(model, inputs, device):
            del inputs
            with device:
                inputs = _inputs(module, place)
            originals = {i: tensors_in(inputs)[i].clone() for i in overwritten}
    restores = [(tensors_in(inputs)[i], original) for i, original in originals.items()]

    def run() -> Any:
        with _users_code(path, device, dtype):
            for tensor, original in restores:
                tensor.copy_(original)
            return model(*inputs)

    # A module's functions and globals form a cycle, which would hold GPU memory until a full collection.
    weakref.finalize(run, vars(module).clear)
    return Program(run)


@contextmanager
def _users_code(path: Path, device: torch.device, dtype: torch.dtype | None) -> Iterator[None]:
    """Sets the default dtype, turns gradients off, and keeps the file's prints and errors out of a listing."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype or before)
    try:
        with torch.no_grad(), redirect_stdout(sys.stderr):
            yield
    except Skip:
        raise
    except (Exception, SystemExit) as error:
        if device.type != "meta" and isinstance(error, Exception):
            raise  # a worker records the traceback, and tells a lack of memory from a failure
        raise Skip(_reason(error, path)) from error
    finally:
        torch.set_default_dtype(before)


def _reason(error: BaseException, path: Path) -> str:
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == str(path)]
    where = f"{path.name}, line {lines[-1]}" if lines else path.name
    first = str(error).strip().partition("\n")[0]
    return f"{where}: {type(error).__name__}: {first}"


def _placed(tensor: Tensor, device: torch.device, dtype: torch.dtype | None) -> Tensor:
    if nn.parameter.is_lazy(tensor):
        return tensor
    return tensor.to(device=device, dtype=dtype if tensor.is_floating_point() else None)


def _place_attributes(owner: object, place: Callable[[Tensor], Tensor]) -> None:
    """Converts the tensors that are neither parameters nor buffers."""
    vars(owner).update({name: place(value) for name, value in vars(owner).items() if type(value) is Tensor})


def _arguments(module: ModuleType, function: str) -> list[Any]:
    values = getattr(module, function)()
    if not isinstance(values, list | tuple):
        raise TypeError(f"{function} returned {type(values).__name__}; return a list of arguments")
    return list(values)


def _model(module: ModuleType, device: torch.device) -> nn.Module:
    try:
        model = module.Model(*_arguments(module, "get_init_inputs"))
    except (RuntimeError, TypeError) as error:
        if device.type != "meta" or "meta" not in str(error):
            raise
        with torch.device("cpu"):  # the constructor reads values, which meta tensors lack
            model = module.Model(*_arguments(module, "get_init_inputs"))
    if not isinstance(model, nn.Module):
        raise TypeError("Model is not a torch.nn.Module; derive it from one")
    return model


def _inputs(module: ModuleType, place: Callable[[Tensor], Tensor]) -> list[Any]:
    return list(tree_map_only(Tensor, place, _arguments(module, "get_inputs")))


def _overwritten(model: nn.Module, inputs: list[Any], device: torch.device) -> list[int]:
    """Runs the model once, and returns which of the input tensors it wrote to."""
    before = [tensor._version for tensor in tensors_in(inputs)]
    # An estimate supplies the values and kernels that meta tensors lack, and reports any other error.
    with suppress(*([RuntimeError] if device.type == "meta" else [])):
        model(*inputs)
    return [i for i, tensor in enumerate(tensors_in(inputs)) if tensor._version != before[i]]


def read_code(path: Path) -> bytes:
    """Return the file's code with UTF-16 converted to UTF-8, no byte-order mark, and CRLF turned into LF."""
    with path.open("rb") as file:
        return as_utf8(file).read().replace(b"\r\n", b"\n")


def flaw_in(code: bytes, path: Path) -> str | None:
    """Return why this code is not a valid problem file, or None if it is. The code is parsed, but not run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
            names = symtable.symtable(ast.unparse(tree), path.name, "exec").get_identifiers()
    except (SyntaxError, ValueError, RecursionError) as error:
        return f"{path.name} is not valid Python: {error}"
    imports_all = any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree))
    return None if imports_all else _missing(names, path)


@contextmanager
def _loaded(path: Path) -> Iterator[ModuleType]:
    """The file as a fresh module. Within the block it can import its neighbours, and no bytecode is written."""
    module = ModuleType(_MODULE)
    module.__file__ = str(path)
    known, search, no_bytecode = set(sys.modules), sys.path, sys.dont_write_bytecode
    sys.modules[_MODULE], sys.path, sys.dont_write_bytecode = module, [*search, str(path.parent)], True
    try:
        exec(compile(read_code(path), path, "exec"), vars(module))
        if reason := _missing(vars(module), path):
            raise Skip(reason)
        yield module
    finally:
        sys.path, sys.dont_write_bytecode = search, no_bytecode
        # Another folder may have a neighbour of the same name, and another variant needs its own tensors.
        new = set(sys.modules) - known
        for name in [name for name in new if _is_neighbour(name, path.parent)]:
            del sys.modules[name]
        sys.modules.pop(_MODULE, None)


def _is_neighbour(name: str, folder: Path) -> bool:
    top = name.partition(".")[0]
    spec = getattr(sys.modules.get(top), "__spec__", None)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return str(folder / f"{top}.py") in places or str(folder / top) in places


def _missing(names: Container[str], path: Path) -> str | None:
    absent = [name for name in _REQUIRED if name not in names]
    return f"{path.name} lacks {', '.join(absent)}; a problem defines all of {', '.join(_REQUIRED)}" if absent else None
