"""Tells the operators that PyTorch's `emit_nvtx` writes from other NVTX ranges."""

import re
from typing import Any

_SUFFIX = re.compile(r", (?:seq|op_id|sizes|input_op_ids|stashed seq) ?= ?")
_SIZES = re.compile(r", sizes = (\[[][\d, ]*\])")
_OPERATOR = re.compile(r"[A-Za-z_]\w*::[\w.]+|autograd::engine::.*|torch::autograd::.*|\w+Backward\d*")


def span_label(text: str) -> tuple[Any, ...]:
    """A label for `Nesting`, from a text such as `aten::mm, seq = 7, op_id = 31, sizes = [[8, 4], [4, 2]]`."""
    name, *rest = _SUFFIX.split(text, 1)
    if (rest or name.startswith("aten::")) and _OPERATOR.fullmatch(name[:200]):
        sizes = _SIZES.search(text)
        return "operator", name, sizes[1].encode() if sizes else b"", b"", b""
    return "range", name
