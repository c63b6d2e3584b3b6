"""Labels a kernel from its name."""

import re

from tracegen.labels import name_rules
from tracegen.labels.demangling import LONGEST_NAME, function_name

_FUSED, _LIBRARIES, _WORDS = (
    [(name, re.compile(pattern, re.IGNORECASE)) for name, pattern in rules]
    for rules in (name_rules.FUSED, name_rules.LIBRARIES, name_rules.WORDS)
)
_STAGE = re.compile(name_rules.CONVOLUTION_STAGE, re.IGNORECASE)


def class_of_name(kernel: str) -> str | None:
    """An L1 or L2 class, or `communication`; None where no rule applies."""
    whole = kernel[:LONGEST_NAME]
    for rules, text in ((_FUSED, whole), (_LIBRARIES, whole), (_WORDS, function_name(whole))):
        if found := next((name for name, pattern in rules if pattern.search(text)), None):
            return found
    return None


def prepares_a_convolution(kernel: str) -> bool:
    """Whether a matrix product right after this kernel is part of a convolution."""
    return _STAGE.search(kernel[:LONGEST_NAME]) is not None
