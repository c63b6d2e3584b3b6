"""Interleaving, by which any start of a list of workloads is balanced."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import TypeVar

T = TypeVar("T")


def in_turn(queues: Iterable[Sequence[T]]) -> list[T]:
    return [item for turn in zip_longest(*queues) for item in turn if item is not None]
