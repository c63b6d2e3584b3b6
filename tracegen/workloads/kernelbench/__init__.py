"""Finds and names KernelBench's problems, and users' files in their form, without running them."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from tracegen.system.errors import InputError
from tracegen.system.files import safe_name, user_path
from tracegen.traces.recording import ORIGIN
from tracegen.workloads import edits
from tracegen.workloads.base import Workload
from tracegen.workloads.kernelbench.classes import declared_class
from tracegen.workloads.kernelbench.download import pinned_checkout
from tracegen.workloads.kernelbench.program import build, flaw_in, read_code
from tracegen.workloads.ops import DTYPES

_BASELINE_SEED = 0
_NUMBERED = re.compile(r"level(?P<level>[0-9]+)/(?P<number>[0-9]+)_(?P<title>.+)\.py")


class Problem(NamedTuple):
    """One problem file, with its workload name, the SHA-256 of its code, and the class that it declares, if any."""

    name: str
    path: Path
    digest: str
    declared: str | None
    flaw: str | None
    """Why it cannot run, as far as its text shows."""
    edit_marks: dict[str, str]
    """Further details by which a later capture notices an edit; see `tracegen.workloads.edits`."""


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


def find_problems(source: Path, levels: Sequence[int]) -> list[Problem]:
    """The problems of a checkout's `levels`, of any other folder, or of one file."""
    paths = sorted(_files(source.resolve(), levels), key=_natural)
    if not paths:
        raise InputError(f"{source} has no .py files to run; set source= to a KernelBench checkout or a problem file")
    uses = Counter(map(_numbered_name, paths))
    problems: dict[str, Problem] = {}
    for path in paths:
        name = _numbered_name(path)
        problem = _problem(path, name if uses[name] == 1 else None)
        problems.setdefault(problem.name, problem)
    return list(problems.values())


def _files(source: Path, levels: Sequence[int]) -> list[Path]:
    if source.is_file():
        return [source]
    if not source.is_dir():
        raise InputError(f"{source} is not a file or folder; set source= to a KernelBench checkout or a problem file")
    for root in (source / "KernelBench", source):
        present = sorted(path.name for path in root.glob("level[0-9]") if path.is_dir())
        if not present:
            continue
        if not levels or any(f"level{level}" not in present for level in levels):
            raise InputError(f"levels is {list(levels)}, but {root} has {', '.join(present)}; change kernel.levels")
        return [path for level in levels for path in _python_files(root / f"level{level}")]
    return _python_files(source)


def _python_files(root: Path) -> list[Path]:
    """At any depth, but for hidden and private names and virtual environments."""
    found = []
    for folder, children, files in os.walk(root):
        children[:] = [c for c in children if _is_public(c) and not Path(folder, c, "pyvenv.cfg").exists()]
        found += [Path(folder, name) for name in files if name.endswith(".py") and _is_public(name)]
    return found


def _is_public(name: str) -> bool:
    return not name.startswith((".", "__"))


def _natural(path: Path) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _numbered(path: Path) -> re.Match[str] | None:
    return _NUMBERED.fullmatch(f"{path.parent.name}/{path.name}")


def _numbered_name(path: Path) -> str | None:
    match = _numbered(path)
    return f"L{int(match['level'])}_P{int(match['number'])}" if match else None


def _problem(path: Path, name: str | None) -> Problem:
    """Without a `name`, it is named by its content, so that files with one name stay apart in any corpus.

    Even a change of comments or layout is therefore an edit.
    """
    try:
        code = read_code(path)
        flaw = flaw_in(code, path)
    except OSError as error:
        code, flaw = os.fsencode(path), f"{path.name} cannot be read: {error.strerror}"
    digest = hashlib.sha256(code).hexdigest()
    match = _numbered(path)
    declared = declared_class(match["title"]) if match and int(match["level"]) == 1 else None
    marks = {} if name else {ORIGIN: edits.digest(str(path))}
    if neighbours := edits.local_code(path, path.parent)[1:]:
        marks[edits.CODE] = edits.digest(neighbours)
    return Problem(name or f"{safe_name(path.stem)}-{digest[:8]}", path, digest, declared, flaw, marks)
