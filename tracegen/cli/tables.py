"""Plain tables on standard output."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> None:
    """Print rows whose first `text_columns` cells are text, and the rest numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(Text(title), justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text("n/a" if c is None else f"{c:.3f}" if isinstance(c, float) else str(c)) for c in row))
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(table)
