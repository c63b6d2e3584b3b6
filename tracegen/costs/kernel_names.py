"""What kernel names tell that an operator's arguments do not: the units that multiply, and a list's element type."""

import re
from collections.abc import Collection

from tracegen.costs.peaks import EMULATIONS
from tracegen.costs.tensors import WIDTHS, torch_name
from tracegen.labels.call import by_name
from tracegen.labels.demangling import LONGEST_NAME

_EMULATED = {
    # Memory-efficient attention asks CUTLASS for 3xTF32 wherever it gets float32 on sm80 or later.
    "tf32x3": r"tf32x3|3xtf32|opmultiplyaddfastf32|cutlass_tensorop_s1688gemm_\d|"
    r"fmha_cutlass._f32\w*sm(?:[89]\d|1\d\d)|"
    r"attention(?:backward)?kernel<(?:float, cutlass::arch::sm80|cutlass::arch::sm80, float)",
    **{f"bf16x{n}": rf"bf16x{n}(?!\d)|{n}xbf16(?<!\d{n}xbf16)" for n in (3, 6, 9)},
    "emulated": r"specializedfastf32|fastfp32",
}
"""Searched for in the whole name, since they may lie deep in its template arguments."""
_PATTERNS = {
    "sparse": r"cusparse|rocsparse|csrm[mv]|spm[mv]",
    "saves_flops": r"winograd|fft|cgemm|sp3asmconv",
    "tf32": r"tf32|xf32|_s_mx_|tensorop_s\d|s1688(?:gemm|cudnn)",
    "bf16": r"s1688bf16|opmultiplyaddfastbf16",
    "fp16": r"s884|s1688f16|opmultiplyaddfastf16",
    "fp16_accumulate": r"h(?:884|1688|16816)(?:gemm|cudnn)|f16f16_f16f16_f16",
    "fp32": r"sgemm|scudnn|simt|ffma|gemv|gemmsn|gemmk1|dot_kernel|f32f32_f32f32|grad\w*_engine|depthwise|"
    r"cijk_\w{9}_sb?_|fmha_cutlass._f32",
}
_ELEMENTS = r"(?:catarraybatchedcopy\w*|multi_tensor_apply_kernel<.*?functor)<(?:[^,<]*opaquetype<(\d+)|([\w: ]+),)"
_WIDTHS = (1, 2, 4, 8)
_TRAITS: tuple[str | int, ...] = (*_EMULATED, *_PATTERNS, *_WIDTHS)
_BITS = {trait: 1 << i for i, trait in enumerate(_TRAITS)}
TRAIT_BITS = len(_BITS)

_PRECISIONS = by_name({
    "float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "int8": "int8",
    "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz": "fp8", "float4_e2m1fn_x2": "fp4",
})  # fmt: skip


def traits(kernel: str) -> int:
    """What a kernel's name tells, as bits. The traits of a call are the bitwise or of those of its kernels."""
    whole = kernel[:LONGEST_NAME].lower()
    name = whole[:400]
    found = sum(_BITS[trait] for trait, pattern in _PATTERNS.items() if re.search(pattern, name))
    found |= sum(_BITS[trait] for trait, pattern in _EMULATED.items() if re.search(pattern, whole))
    if match := re.search(_ELEMENTS, name):
        found |= _BITS.get(int(match[1]) if match[1] else WIDTHS.get(torch_name(match[2]), 0), 0)
    return found


def is_sparse(bits: int) -> bool:
    """Whether a sparse library ran. The profiler records a sparse tensor's shape as if it were dense."""
    return bool(bits & _BITS["sparse"])


def saves_flops(bits: int) -> bool:
    """Whether a convolution ran as Winograd's or through FFTs."""
    return bool(bits & _BITS["saves_flops"])


def list_width(bits: int) -> int | None:
    """The bytes per element in a call's lists of tensors, if its kernels name one size."""
    widths = [width for width in _WIDTHS if bits & _BITS[width]]
    return widths[0] if len(widths) == 1 else None


def precision(dtype: str, bits: int, offered: Collection[str]) -> str | None:
    """The one of a GPU's `offered` precisions, or of `EMULATIONS`, in which a product of `dtype` ran; None if unknown.

    On GeForce cards, `fp16_accumulate` applies where a kernel's name shows it.
    """
    used = _PRECISIONS.get(dtype)
    if used == "fp16" and bits & _BITS["fp16_accumulate"] and "fp16_accumulate" in offered:
        return "fp16_accumulate"
    if used == "fp32":
        named = next((trait for trait in (*_EMULATED, "fp16", "bf16", "tf32", "fp32") if bits & _BITS[trait]), None)
        used = named or (None if "tf32" in offered else used)
    unit = EMULATIONS[used][0] if used in EMULATIONS else used
    return used if unit in offered else None
