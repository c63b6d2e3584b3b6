"""Progress and notices. Both go to standard error, which leaves standard output to results."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
_LOG_EVERY_S = 15.0


def notice(text: str) -> None:
    """Print a line for the user on standard error, at once."""
    print(text, file=sys.stderr, flush=True)


def complain(error: object) -> None:
    """Print an error on standard error, as one line."""
    notice("tracegen: " + " ".join(str(error).splitlines()))


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call once per finished item. A log gets a line now and then in place of a bar."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task(escape(title), total=total)
        started = logged = time.monotonic()
        done = 0

        def advance() -> None:
            nonlocal done, logged
            done += 1
            bar.advance(task)
            now = time.monotonic()
            if not console.is_terminal and now - logged > _LOG_EVERY_S:
                logged = now
                notice(f"{title}: {done}/{total}, about {(now - started) / done * (total - done):.0f} s left")

        yield advance


def track(items: Sequence[T], title: str) -> Iterator[T]:
    """Yield the items, and advance a progress bar called `title` after each."""
    with progress_bar(title, len(items)) as advance:
        for item in items:
            yield item
            advance()
