"""Tables of results on standard output, and progress and notices on standard error."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from tracegen.system.terminal import visible

T = TypeVar("T")
_LOG_EVERY_S = 15.0


def notice(text: str) -> None:
    """Print a line for the user on standard error, at once."""
    print(visible(text), file=sys.stderr, flush=True)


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
        task = bar.add_task(escape(visible(title)), total=total)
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


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> None:
    """Print rows whose first `text_columns` cells are text, and the rest numbers."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(Text(visible(title)), justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        cells = ("n/a" if c is None else f"{c:z.3f}" if isinstance(c, float) else str(c) for c in row)
        table.add_row(*(Text(visible(cell)) for cell in cells))
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(table)
