"""Short names tell kernels apart, and a kernel whose template arguments changed is recognised."""

import pytest

from tracegen.analysis.changes import Change
from tracegen.analysis.variants import with_variants
from tracegen.labels.demangling import differences, short_name
from tracegen.readers.profile import read_profile

NORM = "_ZN5aiter7rmsnormIDF16bLi{}ELb{}EEEvPT_"


def test_mangled_cutlass_kernels_are_named_by_their_type_and_instruction(shared):
    recordings = (read_profile(shared / f"public/kineto/{name}.json.gz") for name in ("b200_moe", "b200_moe_syncless"))
    assert [short_name(name) for r in recordings for name in r.names if "13device_kernel" in name] == [
        "device_kernel<GemmUniversal … SM100_MMA_F16BF16_2x1SM_SS …>",
        "device_kernel<GemmUniversal … SM100_MMA_MXF8F6F4_2x1SM_SS …>",
    ]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([NORM.format(256, 0), NORM.format(256, 1), NORM.format(64, 0)], ["256, false", "256, true", "64"]),
        (["f<at::native::Div<float>>", "f<at::native::Mul<float>>"], ["Div", "Mul"]),
        (["xmma_gemm_f32f32_tn_tile64", "xmma_gemm_f32f32_tn_tile128"], ["…tile64", "…tile128"]),
        (["xmma_gemm_tile64_stages3_cublas", "xmma_gemm_tile128_stages3_cublas"], ["…tile64…", "…tile128…"]),
        (["xmma_gemm_execute_kernel_cublas", "xmma_gemm_execute_split_kernel_cublas"], ["…kernel…", "…split_kernel…"]),
        (["_Z1fILNS_4ModeE0EEEvv", "_Z1fILNS_4ModeE1EEEvv"], ["0", "1"]),
        (["f(int*)", "f(int&)"], ["variant 1", "variant 2"]),
    ],
)
def test_names_that_are_shortened_alike_differ_in_these_words(names, expected):
    assert differences([*names, "other"], ["same"] * len(names) + ["other"]) == [*expected, ""]


def rows(before, after):
    return [
        *(Change(name, "kernel", "matmul", [2, 0], [100, 0], True) for name in before),
        *(Change(name, "kernel", "matmul", [0, 3], [0, 130], True) for name in after),
    ]


def test_a_kernel_is_joined_with_its_nearest_variant():
    kernels, names = with_variants(rows(["f<64, true>", "f<32, true>"], ["f<32, false>", "f<64, false>", "g<1>"]))
    assert list(names.values()) == [("f<64, true>", "f<64, false>"), ("f<32, true>", "f<32, false>")]
    assert [(row.name, row.counts, row.change_ns) for row in kernels] == [
        ("g<1>", [0, 3], 130),
        ("f<… true → false …> [64]", [2, 3], 30),
        ("f<… true → false …> [32]", [2, 3], 30),
    ]


def test_a_long_argument_shows_only_the_part_that_changed():
    name = "void cutlass::Kernel2<cutlass_80_wmma_bf16_{0}_tn_align8>(cutlass_80_wmma_bf16_{0}_tn_align8::Params)"
    _, names = with_variants(rows([name.format("32x32")], [name.format("16x16")]))
    assert list(names) == ["Kernel2<… 32x32 → 16x16 …>"]


def test_variants_are_joined_without_a_change_where_times_cannot_be_compared():
    short = Change("g", "kernel", "matmul", [1, 1], [5, 5], False)
    kernels, _ = with_variants([*(row._replace(alike=False) for row in rows(["f<1>"], ["f<2>"])), short])
    assert [(row.name, row.change_ns) for row in kernels] == [("f<… 1 → 2 …>", None), ("g", None)]


def test_nsight_computes_unnamed_namespaces_and_casts_are_left_out():
    assert short_name("unnamed>::gemm(int)") == short_name("<unnamed>::gemm(int)") == "gemm(int)"
    assert short_name("void f<unnamed>::g, (int)-2, (bool)1>()") == "f<g, -2, 1>()"


@pytest.mark.parametrize("after", [["f<2, 1, 1>", "f<3, 1, 1>"], ["f<2, 3, 4>"], ["g<1, 1, 1>"], ["f<1, 1>"]])
def test_unclear_or_distant_variants_stay_apart(after):
    kernels = rows(["f<1, 1, 1>"], after)
    assert with_variants(kernels) == (kernels, {})
