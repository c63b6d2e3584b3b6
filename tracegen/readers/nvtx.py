"""Tells the operators that PyTorch's `emit_nvtx` writes from other NVTX ranges."""

import re

from tracegen.labels.call import Call
from tracegen.readers.host import Label
from tracegen.readers.values import as_dims, parse_list

_SUFFIX = re.compile(r", (?:seq|op_id|sizes|input_op_ids|stashed seq) ?= ?")
_SIZES = re.compile(r", sizes = (\[[][\d, ]*\])")
_OPERATOR = re.compile(r"[A-Za-z_]\w*::[\w.]+|autograd::engine::.*|torch::autograd::.*|\w+Backward\d*")


def span_label(text: str) -> Label:
    """The label of a range with a text such as `aten::mm, seq = 7, op_id = 31, sizes = [[8, 4], [4, 2]]`."""
    name, *rest = _SUFFIX.split(text, 1)
    if (rest or name.startswith("aten::")) and _OPERATOR.fullmatch(name[:200]):
        sizes = _SIZES.search(text)
        return "operator", name, sizes[1] if sizes else ""
    return "range", name


def make_call(name: str, sizes: str) -> Call:
    """The call that an operator's `span_label` stands for."""
    return Call(name, as_dims(parse_list(sizes)))
