"""Read-only access to an export, whose tables and columns differ between versions of Nsight Systems."""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tracegen.traces.recording import Ints

UNKNOWN = -1


class Database:
    """An SQLite export, opened read-only. Queries tolerate tables and columns that this version lacks."""

    def __init__(self, path: str | Path) -> None:
        # Immutable, so that SQLite neither locks the file nor writes a journal beside it.
        path = Path(path)
        self._connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)
        self._connection.text_factory = lambda raw: raw.decode(errors="replace")

    def close(self) -> None:
        """Release the file. No query works afterwards."""
        self._connection.close()

    def columns(self, table: str) -> set[str]:
        """Return a table's column names, or none if it is absent. Views are ignored, as they run the file's own SQL."""
        stored = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND rootpage > 0 AND name = ?"
        if not self._connection.execute(stored, [table]).fetchone():
            return set()
        return {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}

    def rows(self, table: str, names: Sequence[str], where: str = "1") -> Iterator[tuple[Any, ...]]:
        """Return the named columns of the rows that meet `where`. An absent column is None, an absent table empty."""
        present = self.columns(table)
        listed = ", ".join(f"[{name}]" if name in present else "NULL" for name in names)
        return self._connection.execute(f"SELECT {listed} FROM {table} WHERE {where}") if present else iter(())

    def integers(self, table: str, names: Sequence[str]) -> Ints:
        """Return the named columns as an array [columns, rows], with `UNKNOWN` for values that are not integers."""
        present = self.columns(table)
        listed = ", ".join(
            f"CASE typeof([{name}]) WHEN 'integer' THEN [{name}] ELSE {UNKNOWN} END"
            if name in present
            else str(UNKNOWN)
            for name in names
        )
        rows = self._connection.execute(f"SELECT {listed} FROM {table}") if present else ()
        return np.fromiter(chain.from_iterable(rows), np.int64).reshape(-1, len(names)).T
