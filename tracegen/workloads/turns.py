"""Round-robin interleaving, which keeps a list of workloads balanced wherever it is cut off."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import TypeVar

T = TypeVar("T")


def in_turn(queues: Iterable[Sequence[T]]) -> list[T]:
    """Return the first item of every queue, then the second of every queue, and so on."""
    return [item for turn in zip_longest(*queues) for item in turn if item is not None]
