"""Turns the config of a CUDA motif into its workloads."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Annotated, Any

import msgspec

from tracegen.system.errors import InputError, unknown_setting
from tracegen.workloads.base import Workload
from tracegen.workloads.cuda.build import source_digest
from tracegen.workloads.cuda.cutlass import Attention, Fp8Gemm, Gemm, GroupedGemm, OverlappedGemm, SparseGemm
from tracegen.workloads.cuda.micro import Gather, Reduction, Scatter, VectorAdd, Wgmma
from tracegen.workloads.cuda.problem import Problem
from tracegen.workloads.edits import CODE

_KINDS: tuple[type[Problem], ...] = (
    Gemm, OverlappedGemm, Fp8Gemm, SparseGemm, GroupedGemm, Attention, VectorAdd, Gather, Scatter, Reduction, Wgmma,
)  # fmt: skip
MOTIFS = {kind.motif: kind for kind in _KINDS}

_Name = Annotated[str, msgspec.Meta(pattern=r"^\w+$")]


def workloads(
    motif: str,
    baseline: Mapping[str, Any],
    sweep: Mapping[str, list[Any]],
    short_names: Mapping[str, Mapping[str, Any]] | None = None,
) -> Iterator[Workload]:
    """Yield a motif's workloads: the baseline, one per short name, and one per combination of the values in `sweep`.

    `baseline` gives every setting. `short_names` and `sweep` override some of them; docs/workloads.md lists them all.
    """
    if motif not in MOTIFS:
        raise InputError(f"{motif!r} is not a motif; choose from {', '.join(MOTIFS)}")
    try:
        base = msgspec.convert(baseline, dict[str, Any])
        axes = msgspec.convert(sweep, dict[str, list[Any]])
        named: dict[str, dict[str, Any]] = {"": {}} | msgspec.convert(short_names or {}, dict[_Name, dict[str, Any]])
        known = MOTIFS[motif].__struct_fields__
        for section, keys in (("kernel.baseline", base), ("kernel.sweep", axes)):
            for key in keys.keys() - set(known):
                takes = f"{motif} takes {', '.join(known)}"
                raise unknown_setting(f"{section}.{key}", (f"{section}.{name}" for name in known), takes)
        problems = {name: msgspec.convert(base | changes, MOTIFS[motif]) for name, changes in named.items()}
        for values in product(*axes.values()):
            problem = msgspec.convert(base | dict(zip(axes, values, strict=True)), MOTIFS[motif])
            problems[problem.variant] = problem
    except msgspec.ValidationError as error:
        problem_text = str(error).replace("`$.", "`")
        raise InputError(
            f"bad setting of {motif}: {problem_text}; `tracegen list kernel={motif} --help` shows its defaults"
        ) from None
    code = source_digest(motif)
    for variant, problem in problems.items():
        details = msgspec.json.decode(msgspec.json.encode(problem)) | {CODE: code}
        yield Workload(
            motif, variant, problem.group, problem.build, problem.declared, details=details, libraries=(motif,)
        )
