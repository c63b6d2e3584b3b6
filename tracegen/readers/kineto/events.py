"""The fields of a PyTorch profiler event that are read, and their values in our units."""

import decimal
import math
import re
from array import array
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, field

from tracegen.labels.call import Call
from tracegen.readers.values import as_dims, integer, parse_list
from tracegen.traces.arrays import NO_TIME, Ints
from tracegen.traces.copies import copy_kind

_ABSENT = Raw(b"null")
_EXACT = decimal.Context(prec=40, traps=[])
_MAX_US = decimal.Decimal(2**62 // 1000)
_NUMBER = msgspec.json.Decoder(decimal.Decimal)
_PLAIN_TIMES = re.compile(rb"(?:[0-3]?+\d{0,15}+(?:\.\d{1,3}+)?+,)*+")
"""Numbers below `_MAX_US` with at most three decimals, each followed by a comma."""


class Args(msgspec.Struct, frozen=True, gc=False):
    """The entries of an event's `args` that are used. Operator arguments stay JSON text until a launch needs them."""

    correlation: Any = None
    external_id: Any = field(default=None, name="External id")
    dims: Raw = field(default=_ABSENT, name="Input Dims")
    old_dims: Raw = field(default=_ABSENT, name="Input dims")
    types: Raw = field(default=_ABSENT, name="Input type")
    values: Raw = field(default=_ABSENT, name="Concrete Inputs")
    strides: Raw = field(default=_ABSENT, name="Input Strides")
    device: Any = None
    stream: Any = None
    size: Any = field(default=None, name="bytes")
    copy_kind: Any = field(default=None, name="copy kind")
    kind: Any = None
    from_device: Any = field(default=None, name="fromDevice")
    to_device: Any = field(default=None, name="toDevice")
    kernel: Any = None
    grid: Any = None
    block: Any = None
    registers: Any = field(default=None, name="registers per thread")
    shared_memory: Any = field(default=None, name="shared memory")
    occupancy: Any = field(default=None, name="est. achieved occupancy %")
    name: Any = None
    labels: Any = None


NO_ARGS = Args()


class Event(msgspec.Struct, gc=False):
    """One event of a Chrome trace. Its times stay text, since a float cannot hold 16 digits and three decimals."""

    ph: str | None = None
    cat: str | None = None
    name: str | None = None
    pid: int | float | str | None = None
    tid: int | float | str | None = None
    ts: Raw = _ABSENT
    dur: Raw = _ABSENT
    args: Args | None = None


def interval(event: Event) -> tuple[int, int] | None:
    """Start and end in nanoseconds, or None if the event has no usable times."""
    try:
        start, duration = _NUMBER.decode(event.ts), _NUMBER.decode(event.dur)
        if not (start.copy_abs() < _MAX_US and 0 <= duration < _MAX_US):
            return None
    except (ValueError, ArithmeticError):
        return None
    start_ns = round(start.scaleb(3, _EXACT))
    return start_ns, start_ns + round(duration.scaleb(3, _EXACT))


def intervals(events: Sequence[Event]) -> Ints:
    """[2, events]: each event's `interval`, or `NO_TIME` twice. Times as PyTorch writes them are parsed at once."""
    text = b",".join([event.ts for event in events] + [event.dur for event in events] + [b""])
    if not _PLAIN_TIMES.fullmatch(text):
        return np.array([interval(event) or (NO_TIME, NO_TIME) for event in events]).T
    characters = np.frombuffer(text, np.uint8)
    commas, points = (np.flatnonzero(characters == ord(mark)) for mark in ",.")
    decimals, pointed = np.zeros(len(commas), np.int64), commas.searchsorted(points)
    decimals[pointed] = commas[pointed] - points - 1
    digits = np.fromstring(text.replace(b".", b""), np.int64, len(commas), sep=",")
    return (digits * 10 ** (3 - decimals)).reshape(2, -1).cumsum(0)


def integers(values: Sequence[Any]) -> Ints:
    """Return the `integer` of each value."""
    try:
        return np.maximum(array("q", values), -1)
    except (TypeError, OverflowError):
        return np.fromiter(map(integer, values), np.int64)


def shape_keys(arguments: Iterable[Args]) -> Iterable[bytes]:
    """Return for each launch a text that is equal for equal shapes, so that `shape_of` is needed once for all."""
    fields = attrgetter("grid", "block", "registers", "shared_memory", "occupancy")
    return map(msgspec.json.Encoder().encode, map(fields, arguments))


def shape_of(key: bytes) -> list[float]:
    """Return the row of `Recording.shape` for one of the `shape_keys`. A 0 is missing, except for shared memory."""
    grid, block, registers, shared_memory, occupancy = msgspec.json.decode(key)
    sizes = [_amount(size) or math.nan for size in (*_triple(grid), *_triple(block), registers)]
    return [*sizes, _amount(shared_memory), _amount(occupancy) or math.nan]


def _triple(value: Any) -> list[Any]:
    return value if isinstance(value, list) and len(value) == 3 else [None] * 3


def _amount(value: Any) -> float:
    value = integer(value) if isinstance(value, str) else value
    return value if isinstance(value, int | float) and 0 <= value < 2**63 else math.nan


def kind_of(copy: Event) -> str:
    """The kind of a copy or memset, such as `Memcpy HtoD`."""
    args, name = copy.args or NO_ARGS, (copy.name or "")[:200]
    if args.copy_kind is args.kind is args.to_device is None:
        return copy_kind(name)
    # A number under `kind` would be of HIP's enumeration, and not of CUPTI's.
    words = args.kind if isinstance(args.kind, str) and not args.kind.isdecimal() else ""
    stated = str(args.copy_kind) if isinstance(args.copy_kind, str | int) else words
    source, target = integer(args.from_device), integer(args.to_device)
    return copy_kind(name, stated[:200], source != target and min(source, target) >= 0)


def make_call(name: str, arguments: bytes) -> Call:
    """A call from the JSON text of its arguments' sizes, types, values and strides, with a zero byte between them."""
    dims, types, values, strides = map(parse_list, arguments.decode(errors="replace").split("\0"))
    sizes, steps = as_dims(dims), as_dims(strides)
    return Call(name, sizes, tuple(map(str, types)), tuple(map(str, values)), steps if _overlaps(sizes, steps) else ())


def _overlaps(sizes: Any, strides: Any) -> bool:
    """Whether two elements of a tensor may have one address. For lists of tensors, whether that holds for any."""
    if not (sizes and isinstance(sizes, tuple) and isinstance(strides, tuple) and len(sizes) == len(strides)):
        return False
    if not all(isinstance(number, int) for number in sizes + strides):
        return any(map(_overlaps, sizes, strides))
    reach = 0
    for stride, size in sorted(zip(strides, sizes, strict=True)):
        if size > 1 and stride <= reach:
            return min(sizes) > 0 and min(strides) >= 0
        reach += (size - 1) * stride
    return False
