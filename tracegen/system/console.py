"""Tables of results on standard output, and progress and notices on standard error."""

import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from tracegen.system.terminal import visible

T = TypeVar("T")
_LOG_EVERY_S = 15.0
_GAP = "   "
_ONE_COLUMN_EACH = re.compile("[ -~µ]*")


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


def print_list(sentences: list[str], mark: str = "") -> None:
    """Print numbered sentences between empty lines, each followed by `mark`."""
    print("", *(f"{number}. {sentence}{mark}" for number, sentence in enumerate(sentences, 1)), "", sep="\n")


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> None:
    """Print rows whose first `text_columns` cells are text, and the rest numbers."""
    lines = [
        [visible("n/a" if c is None else f"{c:z.3f}" if isinstance(c, float) else str(c)) for c in row]
        for row in (header, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    width = sum(widths) + len(_GAP) * (len(widths) - 1)
    room = shutil.get_terminal_size().columns if sys.stdout and sys.stdout.isatty() else 200
    if width > room or not all(_ONE_COLUMN_EACH.fullmatch("".join(line)) for line in lines):
        _print_folded(lines, text_columns, room)
        return
    template = _GAP.join(f"{{:{'<' if i < text_columns else '>'}{size}}}" for i, size in enumerate(widths))
    titles, *body = (template.format(*line) for line in lines)
    print(titles, "-" * width, *body, sep="\n")


def _print_folded(lines: list[list[str]], text_columns: int, room: int) -> None:
    """Only a table with long lines, line breaks or wide characters needs rich, which is slow to import."""
    from rich.box import Box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rule_below_titles = Box("    \n" * 2 + " -- \n" + "    \n" * 5, ascii=True)
    table = Table(box=rule_below_titles, show_edge=False, pad_edge=False)
    for index, title in enumerate(lines[0]):
        table.add_column(Text(title), justify="left" if index < text_columns else "right", overflow="fold")
    for line in lines[1:]:
        table.add_row(*map(Text, line))
    console = Console(width=room)
    console.on_broken_pipe = _reraise  # type: ignore[method-assign]
    console.print(table)


def _reraise() -> None:
    """In place of rich's exit with status 1, which means something else to our commands."""
    raise BrokenPipeError
