"""Labels a launch from the operators around it."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from tracegen.labels import aten
from tracegen.labels.call import Call
from tracegen.labels.evidence import Rule
from tracegen.labels.taxonomy import UNLABELLED, Label, label_named

NAMESPACES: dict[str, Mapping[str, Rule]] = {"aten": aten.RULES}
"""The rules of each operator namespace, by operator name or by its stem."""

COLLECTIVES = ("c10d::", "_c10d_functional", "c10d_functional::", "symm_mem::", "nccl:", "record_param_comms")
"""How the names of collective operators begin."""

_STEM = re.compile(
    r"_*(?:(?:foreach|native|cudnn|miopen|mkldnn|thnn|fused|special|unsafe)_)*"
    r"(?P<stem>.*?)(?:_forward|_backward\w*|_with_indices\w*)?_*",
    re.DOTALL,
)


def label_calls(calls: Sequence[Call]) -> tuple[Label, str]:
    """The label of a launch under `calls`, outermost first, and the name of the operator that decided it."""
    if any(call.name.startswith(COLLECTIVES) for call in calls):
        return UNLABELLED, ""
    for depth, call in enumerate(calls):
        rule = rule_for(call.name)
        if rule is not None:
            return label_named(rule if isinstance(rule, str) else rule(call, calls[depth + 1 :])), call.name
    return UNLABELLED, ""


@lru_cache(maxsize=4096)
def rule_for(operator: str) -> Rule | None:
    """The rule under an operator's own name, else under its stem: `_foreach_add_.List` has that of `add`."""
    namespace, _, name = operator.partition("::")
    rules = NAMESPACES.get(namespace, {})
    name = name.partition(".")[0]
    match = _STEM.fullmatch(name)
    assert match is not None
    return rules.get(name) or rules.get(match["stem"])
