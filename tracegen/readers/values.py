"""Compact storage for the millions of values in a profile, and the parsing of ids and sizes."""

from array import array
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

import msgspec
import numpy as np

from tracegen.traces.arrays import Ints

K = TypeVar("K", bound=Hashable)


class Numbering(dict[K, int]):
    """Looking up a new key gives it the next number, from 0, so that a value which repeats is stored once."""

    def __missing__(self, key: K) -> int:
        self[key] = number = len(self)
        return number

    def of(self, keys: Iterable[K]) -> Ints:
        """Return the number of each key."""
        return np.fromiter(map(self.__getitem__, keys), np.int64)


def table(rows: "array[int]", width: int) -> Ints:
    """View a flat array of integers as rows of `width` columns, without copying it."""
    return np.frombuffer(rows, np.int64).reshape(-1, width)


def integer(value: Any, default: int = -1) -> int:
    """Parse an id or a size written as `7`, `"7"` or `"stream 7"`. Anything else gives `default`."""
    if isinstance(value, str):
        digits = value.rpartition(" ")[2]
        value = int(digits) if digits.isdecimal() and len(digits) < 20 else None
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, int) and 0 <= value < 2**63 else default


def parse_list(text: str) -> list[Any]:
    """Parse a list such as `[[8, 4], [4, 2]]`. Any other text gives an empty one."""
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return []
    return value if isinstance(value, list) else []


def as_dims(sizes: list[Any], depth: int = 3) -> tuple[Any, ...]:
    """Nested lists of sizes as tuples, so that a Call can be hashed. A list of tensors is the deepest."""
    return tuple(as_dims(size, depth - 1) if depth and isinstance(size, list) else integer(size) for size in sizes)
