"""The group of a trace that has no `meta`, from KernelSight's naming."""

import re

FURTHER_RUN = re.compile(r"(^|/)run-[0-9a-f]{12}$")
"""Ends the variant of a merged trace if the corpus had another run of the same workload."""

_DTYPE_AND_SEED = re.compile(r"(^|[/_])dt-[a-z0-9]+(_s\d+)?")
_GEMM = ("gemm", r"r[HMN]|sw?\d+|b\d")
_MICRO = r"[TIB]\d+"
_MOTIFS = {
    # motif: (the operation that it runs, the parts of a variant's name that are only options)
    "cutlass_gemm": _GEMM,
    "cutlass_ws_overlap": _GEMM,
    "cutlass_fp8_gemm": _GEMM,
    "cutlass_fmha": ("cutlass_fmha", r"causal|no"),
    **{motif: (motif, _MICRO) for motif in ("vector_add", "gather", "scatter", "reduction", "wgmma")},
}


def group_from_path(motif: str, variant: str) -> str:
    """The group's name: the motif and the variant, without dtype, seed and launch options."""
    problem = _DTYPE_AND_SEED.sub("", FURTHER_RUN.sub("", variant))
    if motif in _MOTIFS:
        motif, option = _MOTIFS[motif]
        problem = "_".join(part for part in problem.split("_") if not re.fullmatch(option, part))
    return f"{motif}:{problem}"
