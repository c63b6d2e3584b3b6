"""Lets a program run two callables at once."""

import itertools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch

Run = Callable[[], Any]
Branch = tuple[tuple[int, int], ...]
"""For each enclosing `together`, outermost first: a number for that call, and the side, 0 or 1."""

_branch: ContextVar[Branch] = ContextVar("branch", default=())
_calls = itertools.count()


def together(first: Run, second: Run, device: torch.device) -> Run:
    """A callable that runs both and returns both results. Neither may use what the other writes.

    On CUDA, `second` has a stream of its own, which starts after earlier work and ends before later work.
    Elsewhere they run in turn.
    """
    if device.type != "cuda":
        return lambda: _in_turn(first, second)
    side = torch.cuda.Stream(device)

    def run() -> tuple[Any, Any]:
        main = torch.cuda.current_stream(device)
        side.wait_stream(main)
        result = first()
        with torch.cuda.stream(side):
            other = second()
        main.wait_stream(side)
        return result, other

    return run


def current_branch() -> Branch:
    """Return which side of each enclosing `together` is running, so that the simulator can tell what would overlap."""
    return _branch.get()


def concurrent(a: Branch, b: Branch) -> bool:
    """Whether two branches are on different sides of one `together` call, and so could overlap on a GPU."""
    return any(x[0] == y[0] and x[1] != y[1] for x, y in zip(a, b, strict=False))


def _in_turn(*runs: Run) -> tuple[Any, ...]:
    call, results = next(_calls), []
    for side, run in enumerate(runs):
        token = _branch.set((*_branch.get(), (call, side)))
        try:
            results.append(run())
        finally:
            _branch.reset(token)
    return tuple(results)
