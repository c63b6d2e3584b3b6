"""Importing the modules that a user names: architectures, workloads, loggers and callbacks."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from tracegen.system.errors import InputError


def search_in(folder: Path) -> None:
    """Let later imports find the modules in `folder`. Installed packages come first, so none is hidden."""
    if str(folder.resolve()) not in sys.path:
        sys.path.append(str(folder.resolve()))
    importlib.invalidate_caches()


def import_named(name: str) -> ModuleType:
    """Import a module that is installed or lies in the current folder. An error within it keeps its traceback."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is not a module name; for the file my_code.py, write my_code")
    if name.partition(".")[0] != "tracegen":
        search_in(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise InputError(f"{name} needs {error.name}, which is not installed; install it") from None
        raise InputError(
            f"cannot find the module {name}; check its spelling, and run from the folder that holds it "
            "or add that folder to PYTHONPATH"
        ) from None


def class_named(target: str) -> Any:
    """The class that a config names as `module.Class`."""
    module, _, name = target.rpartition(".")
    if not module:
        raise InputError(f"{target!r} does not name a class; write module.Class, as in my_net.MyNet")
    if not callable(found := getattr(import_named(module), name, None)):
        raise InputError(f"the module {module} has no class {name}; check its spelling")
    return found
