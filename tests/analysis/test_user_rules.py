"""A user's rule is used, refused, or named in a notice."""

from pathlib import Path

import pytest
from builders import kineto_events, write_profile

from tracegen.api.predict import predict
from tracegen.labels.user_rules import read_rules
from tracegen.system.errors import InputError

FAULTS = Path(__file__).parents[1] / "faults"
LAUNCHES = [("my_kernel", 100, 5, None), ("k", 110, 5, "mylib::rope"), ("ncclKernel", 120, 5, "mylib::sync")]


@pytest.fixture
def profile(tmp_path):
    return write_profile(tmp_path / "p.json", kineto_events(LAUNCHES))


def test_a_repeated_section_is_refused(tracegen):
    printed = tracegen("predict", FAULTS / "names_only.json", f"rules={FAULTS / 'rules_dup.yaml'}", status=2)
    assert "'kernels' twice" in printed.err


@pytest.mark.parametrize("text", ["kernels:\n  a: conv\n  'a': loss", '{"kernels":\n\t{"a": "conv", "a": "loss"}}'])
def test_a_repeated_pattern_is_refused(tmp_path, text):
    (tmp_path / "r").write_text(text)
    with pytest.raises(InputError, match="'a' twice"):
        read_rules(tmp_path / "r")


def test_a_pasted_name_with_brackets_gets_advice_that_works(tracegen):
    printed = tracegen("predict", FAULTS / "brk.json", f"rules={FAULTS / 'rules_brk.yaml'}")
    assert "matched nothing" in printed.err
    assert "match 0 launches" not in printed.err
    assert "write 'my_kernel[[]grid=4]'" in printed.err
    assert predict(FAULTS / "brk.json", rules={"kernels": {"my_kernel[[]grid=4]": "attention"}}).time_ns["attention"]


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"kernels": {"absent": "conv"}}, "'absent' under `kernels` matched nothing: no launch has such a name"),
        ({"kernels": {"My_Kernel": "conv"}}, "case-sensitive"),
        ({"kernels": {"^my_.*": "conv"}}, "not regular expressions"),
        ({"kernels": {"my_kernel|other": "conv"}}, "not regular expressions"),
        ({"kernels": {"rope": "conv"}}, "move it to `operators`"),
        ({"kernels": {"my_": "conv", "my_kernel": "loss"}}, "earlier rules, such as 'my_', match first"),
        ({"operators": {"rope": "conv"}}, "write '*rope*'"),
        ({"operators": {"my_kernel": "conv"}}, "move it to `kernels`"),
        ({"operators": {"mylib::sync": "conv"}}, "'mylib::sync' under `operators` is not used"),
        ({"operators": {"mylib::*": "conv"}}, "not used for 1 launches"),
    ],
)
def test_a_rule_without_effect_is_named_with_the_cause(profile, capsys, rules, cause):
    predict(profile, rules=rules)
    assert cause in capsys.readouterr().err


def test_the_model_alone_says_that_it_ignores_rules(profile, capsys):
    predict(profile, labels="model", rules={"kernels": {"my_kernel": "conv"}})
    assert "rules are not used, because labels=model" in capsys.readouterr().err


def test_classes_have_any_letter_case_and_used_rules_get_no_complaint(profile, capsys):
    rules = {"kernels": {"my_kernel": "Communication"}, "operators": {"mylib::rope": "MatMul_GEMM"}}
    first, second, _ = predict(profile, rules=rules).launches.rows()
    assert (first[8], second[9]) == ("communication", "matmul_gemm")
    assert "Your rule " not in capsys.readouterr().err


def test_a_name_pasted_from_a_report_gets_advice(tmp_path, capsys):
    events = kineto_events([("void mine<c10::Half>(float*)", 100, 5, None)])
    predict(write_profile(tmp_path / "p", events), rules={"kernels": {"mine<Half>(float*)": "conv"}})
    assert "reports shorten names" in capsys.readouterr().err
