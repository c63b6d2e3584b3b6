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
    "classify": None,
    "classify.augment": "training.augment",
    "classify.batches": "networks.batches",
    "classify.benchmark": "benchmark",
    "classify.benchmark.baselines": "benchmark.baselines",
    "classify.benchmark.contender": "benchmark.contender",
    "classify.benchmark.intervals": "benchmark.intervals",
    "classify.benchmark.measures": "benchmark.measures",
    "classify.benchmark.outside": "benchmark.outside",
    "classify.benchmark.plan": "benchmark.plan",
    "classify.benchmark.run": "benchmark.run",
    "classify.benchmark.summaries": "benchmark.summaries",
    "classify.calibration": "networks.calibration",
    "classify.checkpoint": "networks.checkpoint",
    "classify.crops": "training.crops",
    "classify.data": "training.data",
    "classify.evaluation": "evaluation.scoring",
    "classify.examples": "training.examples",
    "classify.features": "networks.features",
    "classify.hierarchy": "networks.hierarchy",
    "classify.model": "networks.model",
    "classify.module": "training.module",
    "classify.network": "networks.network",
    "classify.predict": "analysis",
    "classify.predict.by_model": "analysis.by_model",
    "classify.predict.by_rules": "analysis.by_rules",
    "classify.predict.inputs": "analysis.inputs",
    "classify.predict.summary": "analysis.summary",
    "classify.refit": "training.refit",
    "classify.saving": "training.saving",
    "classify.scores": "evaluation.confusion",
    "classify.settings": "training.settings",
    "classify.training": "training.fitting",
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
