"""KernelBench's problems, and users' files in their form."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from tracegen.system.errors import InputError
from tracegen.system.files import user_path
from tracegen.workloads.base import Workload
from tracegen.workloads.kernelbench.download import pinned_checkout
from tracegen.workloads.kernelbench.problems import find_problems
from tracegen.workloads.kernelbench.program import build
from tracegen.workloads.ops import DTYPES

_BASELINE_SEED = 0


def workloads(
    source: str | Path | None = None,
    levels: Sequence[int] | int = (1, 2),
    dtypes: Sequence[str] | str = ("fp32", "fp16", "bf16"),
    seeds: Sequence[int] | int = (42, 123),
) -> Iterator[Workload]:
    """Yield each problem as it is written, and again at every combination of `dtypes` and `seeds`.

    `source` is a checkout, a folder or a file; without it, the pinned commit is downloaded. `levels` chooses among a
    checkout's levels. A problem's code does not run until its workload is built.
    """
    levels = _listed("levels", levels, _is_whole, "whole numbers, such as [1,2]")
    seeds = _listed("seeds", seeds, _is_whole, "whole numbers from 0, such as [42,123]")
    dtypes = _listed("dtypes", dtypes, lambda name: str(name) in DTYPES, f"any of {', '.join(DTYPES)}")
    variants: dict[str, tuple[str | None, int]] = {"": (None, _BASELINE_SEED)}
    variants |= {f"/dt-{dtype}_s{seed}": (dtype, seed) for dtype, seed in product(dtypes, seeds)}
    root = pinned_checkout() if source is None else user_path(source)
    for problem in find_problems(root, levels):
        for suffix, (dtype, seed) in variants.items():
            yield Workload(
                motif="kernelbench",
                variant=problem.name + suffix,
                group=f"kernelbench:{problem.name}",
                build=partial(build, problem.path, DTYPES[dtype] if dtype else None, seed),
                declared=problem.declared,
                skip=problem.flaw,
                details={"file": problem.path.name, "sha256": problem.digest, "dtype": dtype, "seed": seed}
                | problem.edit_marks,
            )


def _is_whole(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _listed(setting: str, value: Any, is_valid: Callable[[Any], bool], remedy: str) -> list[Any]:
    items = list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if not all(map(is_valid, items)):
        raise InputError(f"{setting} is {value!r}; give {remedy}")
    return list(dict.fromkeys(items))
