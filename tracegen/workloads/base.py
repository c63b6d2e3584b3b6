"""What every workload source yields, and how sources are found."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from tracegen.system.console import notice
from tracegen.system.errors import InputError, require_parameters
from tracegen.system.user_code import import_named
from tracegen.workloads.edits import CODE, bound_values, digest, local_code

if TYPE_CHECKING:
    import torch

T = TypeVar("T")

LAUNCHES_NOTHING = "launches nothing"

_SHIPPED = {
    f"tracegen.workloads.{name}"
    for name in ("ops", "composed", "cuda.motifs", "kernelbench", "backendbench", "bench_cases")
}
"""The sources whose Python code gets no digest, so that an upgrade of tracegen does not capture a corpus anew."""


@dataclass(frozen=True)
class Program:
    """A workload with its inputs made, ready to run again and again."""

    run: Callable[[], Any]
    """One iteration. It launches the same kernels every time, and returns its result."""
    check: Callable[[], None] | None = None
    """Runs the program and raises if its result is wrong. Never called on meta tensors."""
    links: tuple[tuple[Callable[[], Any], int], ...] = ()
    """Where `run` is a chain of calls: each call in order, with how often it runs in a row. ncu profiles each once."""

    def __post_init__(self) -> None:
        if not callable(self.run):
            raise InputError(f"a Program got a {type(self.run).__name__}; give it a function, as in lambda: x @ x")


@dataclass(frozen=True)
class Workload:
    """One program to capture, which becomes one trace."""

    motif: str
    """The family of workloads that it belongs to, and its folder in a corpus."""
    variant: str
    """A relative path, empty for the motif's baseline."""
    group: str
    """The operation and its shapes, without dtype, seed, strides or launch options."""
    build: Callable[[torch.device], Program]
    """Makes the inputs on a CUDA, CPU or meta device."""
    declared: str | None = None
    """The L2 class, if the workload is one operation."""
    skip: str | None = None
    """Why it cannot run anywhere, if that is known beforehand."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON values that are kept with its Recording."""
    libraries: tuple[str, ...] = ()
    """The CUDA libraries that `build` loads on a GPU. A sweep compiles them beforehand."""

    @property
    def name(self) -> str:
        """`motif/variant`, as `tracegen list` prints it."""
        return f"{self.motif}/{self.variant}".rstrip("/")

    def program(self, device: torch.device) -> Program:
        """Call `build`, and check what it returns."""
        if not hasattr(program := self.build(device), "run"):
            raise InputError(f"the build of {self.name} returns a {type(program).__name__}; return Program(function)")
        return program


class Skip(Exception):
    """Raised where a workload cannot run on this device. The message is the reason."""


@dataclass(frozen=True)
class Source:
    """A module with a function `workloads(**options)`, and the options to call it with."""

    module: str
    options: Mapping[str, Any] = field(default_factory=dict)

    def workloads(self, on_refusal: Callable[[InputError], None] | None = None) -> list[Workload]:
        """Call the module, and return its workloads without duplicates.

        A module that reads several files may yield an `InputError` for a bad one. That is passed to `on_refusal`, or
        else raised.
        """
        if not callable(make := getattr(module := import_named(self.module), "workloads", None)):
            raise InputError(f"the module {self.module} has no function workloads; add one that yields Workloads")
        require_parameters(make, "kernel", self.options)
        try:
            inspect.signature(make).bind(**self.options)
        except TypeError as error:
            raise InputError(
                f"{self.module} {error}; give each argument of its workloads() as a key of its config"
            ) from None
        found: dict[str, Workload] = {}
        items = make(**self.options)
        if not isinstance(items, Iterable):
            raise InputError(f"{self.module}.workloads returns a {type(items).__name__}; yield Workload objects")
        for item in items:
            if isinstance(item, Workload):
                if (first := found.setdefault(item.name, item)) is item:
                    continue
                if first.group == item.group:
                    notice(f"{self.module} gives {item.name} more than once; the first one is used.")
                    continue
                item = InputError(f"{self.module} gives two workloads the name {item.name}; give each its own variant")
            if not isinstance(item, InputError):
                raise InputError(f"{self.module}.workloads yields a {type(item).__name__}; yield Workload objects")
            if on_refusal:
                on_refusal(item)
            else:
                raise item
        return list(found.values()) if self.module in _SHIPPED else _with_digests(found.values(), module)


def _with_digests(workloads: Iterable[Workload], module: ModuleType) -> list[Workload]:
    """Add a digest to the details of a user's workloads, by which a later capture notices an edit."""
    code = []
    if module.__file__:
        path = Path(module.__file__).resolve()
        code = local_code(path, path.parents[module.__name__.count(".") + (path.name == "__init__.py")])
    return [
        replace(w, details={**w.details, CODE: digest(code, bound_values(w.build), w.group, w.declared)})
        for w in workloads
    ]


def iterations_for(iteration_ns: int) -> int:
    """Enough iterations for about 50 ms, between 3 and 33."""
    return min(max(round(50_000_000 / max(iteration_ns, 1)), 3), 33)


def tensors_in(value: Any) -> list[torch.Tensor]:
    """Return every tensor in `value`, which may be a tensor or nested lists, tuples and dicts."""
    import torch

    return [leaf for leaf in torch.utils._pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def in_turn(queues: Iterable[Sequence[T]]) -> list[T]:
    """Return the first item of every queue, then the second of every queue, and so on."""
    return [item for turn in zip_longest(*queues) for item in turn if item is not None]
