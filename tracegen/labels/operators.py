"""Labels a launch from the operators around it."""

import re
from collections.abc import Sequence
from functools import lru_cache

from tracegen.labels import aten, libraries
from tracegen.labels.call import Call
from tracegen.labels.evidence import Rule
from tracegen.labels.taxonomy import UNLABELLED, Label, label_named

_STEM = re.compile(
    r"_*(?:(?:foreach|native|cudnn|miopen|mkldnn|thnn|fused|special|unsafe)_)*"
    r"(?P<stem>.*?)(?:_forward|_backward\w*|_with_indices\w*)?_*",
    re.DOTALL,
)


def collective(calls: Sequence[Call]) -> str:
    """Return the name of the outermost collective operator among `calls`, such as an all-reduce, or ""."""
    return next((call.name for call in calls if call.name.startswith(libraries.COLLECTIVES)), "")


def label_calls(calls: Sequence[Call]) -> tuple[Label, str]:
    """The label of a launch under `calls`, outermost first, and the name of the operator that decided it."""
    if collective(calls):
        return UNLABELLED, ""
    for depth, call in enumerate(calls):
        rule = rule_for(call.name)
        if rule is not None:
            return label_named(rule if isinstance(rule, str) else rule(call, calls[depth + 1 :])), call.name
    for call in calls:
        for start, name in libraries.FALLBACKS.items():
            if call.name.startswith(start):
                return label_named(name), call.name
    return UNLABELLED, ""


@lru_cache(maxsize=4096)
def rule_for(operator: str) -> Rule | None:
    """Return the rule for an operator's name, else for its stem, else None. `_foreach_add_.List` has the stem `add`."""
    namespace, _, name = operator.partition("::")
    name = name.partition(".")[0]
    if namespace != "aten":
        patterns = libraries.PATTERNS.get(namespace, {})
        return next((rule for rule, pattern in patterns.items() if re.search(pattern, name[:200])), None)
    match = _STEM.fullmatch(name)
    assert match is not None
    return aten.RULES.get(name) or aten.RULES.get(match["stem"])
