"""Keeps the import paths of earlier releases working. An old path gives the same module object as the new one."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED: dict[str, str | None] = {
    "capture.costs": "simulation.costs",
    "capture.describe": "simulation.describe",
    "capture.dispatch": "simulation.dispatch",
    "capture.estimate": "simulation.estimate",
    "capture.fused": "simulation.fused",
    "capture.h100": "simulation.h100",
    "capture.iterations": "workloads.iterations",
    "capture.kernels": "simulation.kernels",
}
"""Old path: new path, both below `tracegen`. None is a package whose modules went to several places."""


class MovedModules:
    """An import finder and loader for the paths in `MOVED`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Claim an old path, and leave every other import to Python."""
        package, _, inside = name.partition(".")
        if package != "tracegen" or inside not in MOVED:
            return None
        return ModuleSpec(name, self, is_package=MOVED[inside] is None)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python make an empty module."""

    def exec_module(self, module: ModuleType) -> None:
        """Put the moved module in the empty one's place. An import returns what `sys.modules` then holds."""
        if new := MOVED[module.__name__.removeprefix("tracegen.")]:
            sys.modules[module.__name__] = importlib.import_module(f"tracegen.{new}")
