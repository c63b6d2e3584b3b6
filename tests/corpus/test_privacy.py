import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracegen.corpus.privacy import Redactor

REDACTOR = Redactor(["node17.cluster", "ampere"], ["alice"])


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("/scratch", ""),
        ("load /Users/John Smith/my runs", "load "),
        (r"C:\Users\bob\net", ""),
        ("~/runs", ""),
        ("torch/nn/modules/module.py(1501): _call_impl", ""),
        ("train.py(12): step", ""),
        ("void k<lambda at ../src/a.cu:3>(int)", "void k<lambda at "),
        ("dgx:/data", ""),
        ("tcp://dgx:29500", ""),
        ("python@dgx", ""),
        ("on 10.0.0.12", "on "),
        ("on dgx.corp.example.com", "on "),
        ("GPU-5f0c1a2b-aaaa-bbbb-cccc-0123456789ab", ""),
        ("llama_node17", ""),
        ("ampere_4242", ""),
        ("run by alice_b", "run by "),
    ],
)
def test_a_private_word_is_hidden_with_all_that_follows(text, kept):
    assert REDACTOR.text(text)[:-12] == f"{kept}hidden-"


@pytest.mark.parametrize(
    "text",
    [
        "ampere_sgemm_128x64_nn",
        "void cutlass::ampere::gemm<float, (int)4>(at::native::{lambda(int)#1}::operator/(int))",
        "aten::add.Tensor",
        "Torch-Compiled Region: 0/1",
        "Memcpy HtoD (Pageable -> Device)",
        "composed:chain/s0_024",
        "node170",
        "2.13.0+cu128",
    ],
)
def test_ordinary_names_stay(text):
    assert REDACTOR.text(text) == text


@given(st.lists(st.text("ab/\\.@ <py1", max_size=12), unique=True))
def test_texts_stay_distinct_and_a_second_pass_changes_nothing(texts):
    once = [REDACTOR.text(text) for text in texts]
    assert len(set(once)) == len(texts)
    assert [REDACTOR.text(text) for text in once] == once
