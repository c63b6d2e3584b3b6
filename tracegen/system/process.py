"""Changing the process's command line and environment for the length of a block."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


@contextmanager
def command_line(words: Sequence[str]) -> Iterator[None]:
    """Set `sys.argv`. Hydra's sweeps read it, and Lightning starts its other processes with it."""
    before, sys.argv = sys.argv, list(words)
    try:
        yield
    finally:
        sys.argv = before


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set these variables, and afterwards undo every change that the block made to the environment."""
    before = os.environ.copy()
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
