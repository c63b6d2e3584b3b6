"""Reads a problem file, checks its form, and runs it as a module."""

import ast
import symtable
import sys
import warnings
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from tracegen.system.text import as_utf8
from tracegen.workloads.base import Skip

_REQUIRED = ("Model", "get_inputs", "get_init_inputs")
_MODULE = "tracegen_problem"


def read_code(path: str | Path) -> bytes:
    """Return the file's code with UTF-16 converted to UTF-8, no byte-order mark, and CRLF turned into LF."""
    path = Path(path)
    with path.open("rb") as file:
        return as_utf8(file).read().replace(b"\r\n", b"\n")


def flaw_in(code: bytes, path: str | Path) -> str | None:
    """Return why this code is not a valid problem file, or None if it is. The code is parsed, but not run."""
    path = Path(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
            names = symtable.symtable(ast.unparse(tree), path.name, "exec").get_identifiers()
    except (SyntaxError, ValueError, RecursionError) as error:
        return f"{path.name} is not valid Python: {error}"
    imports_all = any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree))
    return None if imports_all else _missing(names, path)


@contextmanager
def loaded(path: str | Path) -> Iterator[ModuleType]:
    """The file as a fresh module. Within the block it can import its neighbours, and no bytecode is written."""
    path = Path(path)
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
