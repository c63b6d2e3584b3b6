"""Remembers what each trace of a corpus holds, so that a command need not decompress them all again.

The file lies in the user's cache and not in the corpus, which may be read-only or shared. It is safe to delete.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from tracegen.corpus.layout import TRACE_FILES, Location
from tracegen.files import write_bytes
from tracegen.resources import cache_dir

Stamp = tuple[int, ...]
Rows = dict[str, tuple[Stamp, Any]]
"""By a trace's path: the stamp of its files, and what was read from them."""


def stamp_of(location: Location) -> Stamp:
    """The sizes and times of a trace's files. They change when a file is written, replaced, added or removed."""
    folder = f"{location.root}/{location.path.removesuffix(TRACE_FILES[0])}"  # as text, since a Path is slow
    stamp: list[int] = []
    for name in TRACE_FILES:
        try:
            status = os.stat(folder + name)  # noqa: PTH116
            stamp += status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino % 2**63
        except OSError:
            stamp.append(-1)
    return tuple(stamp)


class IndexCache:
    """The cached index of one corpus. `rows` is empty where there is none, or where it is damaged."""

    def __init__(self, root: str | Path, row_type: Any, settings: object) -> None:
        """Load the rows of `root`, each of `row_type`. Each value of `settings` has a cache of its own."""
        root = Path(root)
        key = hashlib.sha256(ascii((str(root.resolve()), settings)).encode()).hexdigest()[:32]
        self._file = cache_dir("index") / f"{key}.msgpack"
        self.rows: Rows = {}
        with suppress(OSError, msgspec.MsgspecError, UnicodeError):
            self.rows = msgspec.msgpack.decode(self._file.read_bytes(), type=dict[str, tuple[Stamp, row_type]])

    def save(self, rows: Rows) -> None:
        """Store `rows` if they have changed. A failure to write is ignored, since it only costs time."""
        if rows != self.rows:
            with suppress(OSError, UnicodeError):
                write_bytes(self._file, msgspec.msgpack.encode(rows))
