import pytest

from tracegen.labels.user_rules import UserRules, rules_from
from tracegen.system.errors import InputError


def test_rules_come_from_a_dict():
    tree = {"kernels": {"my_attn*": "attention"}, "operators": None}
    assert rules_from(tree, "rules=") == UserRules({"my_attn*": "attention"})


@pytest.mark.parametrize(
    ("tree", "problem"),
    [
        ({"my_attn*": "attention"}, "it does not consist of the sections"),
        ({"kernels": ["my_attn*"]}, "`kernels` does not map"),
        ({"kernels": {1: "conv"}}, "`kernels` does not map"),
        ({"operators": {"": "conv"}}, "`operators` does not map"),
        ({"kernels": {"k": "attn"}}, "'attn' is not a class"),
    ],
)
def test_a_bad_dict_is_refused_with_its_origin(tree, problem):
    with pytest.raises(InputError, match=f"^rules=: {problem}"):
        rules_from(tree, "rules=")
