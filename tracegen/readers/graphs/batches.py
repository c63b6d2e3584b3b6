"""Reads from the ranges around a capture or a replay which batch it is for, and its place in a pass of the model."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracegen.traces.arrays import Ints, Spans, rows_by

_N = r"(\d{1,9})"
_TOKENS = re.compile(
    rf"execute_{_N}_context|execute_context_\d+\({_N}\)_generation_\d+\({_N}\)"  # vLLM
    rf"|step\[(?:DECODE|decode) bs={_N}|step\[.*\btoks={_N}|decode\[bs={_N}"  # SGLang and ATOM
)
_SIZE = re.compile(rf"^capture_{_N}(?:_|$)|(?<![a-z])(?:bs|batch[ _]?size)[=:_ ]{{0,2}}{_N}", re.IGNORECASE)
_PREFILL = re.compile(r"step\[(?!(TARGET_)?VERIFY)|prefill\[")
"""These marks count requests, whereas their graphs are captured by tokens."""
_PASS = re.compile(rf"capture_{_N}(_|$)|{_TOKENS.pattern}")


class Batch(NamedTuple):
    """The size of a batch, as a range names it."""

    size: int
    in_tokens: bool
    """Then it is also the number of rows in the model's products."""


def batch_of(ranges: Sequence[str]) -> Batch | None:
    """The batch that the innermost of these ranges names. A server's mark comes before any other range."""
    for search in (_TOKENS.match, _SIZE.search):
        for name in reversed(ranges):
            if (found := search(name[:200])) and (found.re is _TOKENS or not _PREFILL.match(name)):
                return Batch(sum(map(int, filter(None, found.groups()))), found.re is _TOKENS)
    return None


def padded(size: int) -> int:
    """The next size for which vLLM and SGLang both capture a graph by default."""
    step = 16 if size > 256 else 8
    return 1 << max(size - 1, 0).bit_length() if size <= 8 else -(-size // step) * step


def places(spans: Spans, thread: Ints, times: Ints) -> list[tuple[int, int]]:
    """For each of these calls, which are in order, its position among those of its pass, and their number.

    A pass is the outermost module, or a server's range for one batch. A call outside any is a pass of its own.
    """
    is_pass = [kind == "module" or (kind == "range" and bool(_PASS.match(name[:200]))) for kind, name in spans.labels]
    passes, found = np.flatnonzero(np.array(is_pass, bool)[spans.label_id]), [(0, 1)] * len(times)
    by_thread = rows_by(spans.thread_id[passes])
    for own, calls in rows_by(thread).items():
        if own in by_thread:
            rows = passes[by_thread[own]]
            outer = np.maximum.accumulate(spans.end_ns[rows]).searchsorted(times[calls])
            inside = outer < spans.start_ns[rows].searchsorted(times[calls], "right")
            calls = calls[inside]
            for at in rows_by(outer[inside]).values():
                for position, call in enumerate(calls[at].tolist()):
                    found[call] = position, len(at)
    return found
