"""Reads from the ranges around a capture or a replay which batch it is for, and its place in a pass of the model."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracegen.traces.arrays import Ints, Spans, rows_by
from tracegen.traces.batches import Batch, batch_of

_CAPTURE = re.compile(r"^capture_(\d{1,9})(?:_|$)")
_OWN_SIZE = re.compile(rf"{_CAPTURE.pattern}|(?<![a-z])(?:bs|batch[ _]?size)[=:_ ]{{0,2}}(\d{{1,9}})", re.IGNORECASE)


class Size(NamedTuple):
    """The size of a batch, in the unit by which its graphs are captured."""

    number: int
    in_tokens: bool
    """Then it is also the number of rows in the model's products."""


def size_of(ranges: Sequence[str]) -> Size | None:
    """The size that the innermost of these ranges names. A server's mark comes before any other range."""
    marks = [(name, batch) for name in reversed(ranges) if (batch := batch_of(name)) != Batch()]
    for name, batch in marks:
        if batch.kind == "decode" and batch.requests and not name.startswith("execute_"):  # only vLLM goes by tokens
            return Size(batch.requests, batch.tokens == batch.requests)
        if batch.tokens:
            return Size(batch.tokens, True)
    own = (_OWN_SIZE.search(name[:200]) for name in reversed(ranges) if not marks)
    return next((Size(int(found[1] or found[2]), False) for found in own if found), None)


def padded(size: int) -> int:
    """The next size for which vLLM and SGLang both capture a graph by default."""
    step = 16 if size > 256 else 8
    return 1 << max(size - 1, 0).bit_length() if size <= 8 else -(-size // step) * step


def places(spans: Spans, thread: Ints, times: Ints) -> list[tuple[int, int]]:
    """For each of these calls, which are in order, its position among those of its pass, and their number.

    A pass is the outermost module, or a server's range for one batch. A call outside any is a pass of its own.
    """
    is_pass = [
        kind == "module" or (kind == "range" and bool(_CAPTURE.match(name) or batch_of(name).requests))
        for kind, name in spans.labels
    ]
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
