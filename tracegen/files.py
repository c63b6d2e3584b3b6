"""Paths, and atomic writes: a reader sees a file's old content or its new content, never half of it."""

import csv
import io
import itertools
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO


@contextmanager
def atomic_write(path: str | Path) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only if the block ends without an error. Missing folders are made."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: str | Path, content: bytes) -> None:
    """Replace the file's content atomically, and make its folder if that is missing."""
    with atomic_write(path) as stream:
        stream.write(content)


def write_text(path: str | Path, text: str) -> None:
    """Write UTF-8 atomically. Characters that UTF-8 cannot hold, as in some file names, become `?`."""
    write_bytes(path, text.encode(errors="replace"))


def write_json(path: str | Path, value: Any) -> None:
    """Write indented JSON atomically. NaN and infinity raise `ValueError`, since JSON has neither."""
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with atomic_write(path) as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8", errors="replace", newline="")
        writer = csv.writer(text)
        writer.writerow(header)
        writer.writerows([_inert(cell) for cell in row] for row in rows)
        text.detach()


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def user_path(text: str | Path) -> Path:
    """Return the path with `~` expanded. As in a shell, `~name` stays as it is if there is no such user."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises there)


def safe_name(text: str) -> str:
    """Turn a user's text into a file name that cannot leave its folder. Different texts may give the same name."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text).strip("._-")[:100] or "unnamed"


def visible_files(folder: str | Path) -> list[Path]:
    """Return the files at any depth below `folder`, sorted, without hidden files and those in hidden folders."""
    folder = Path(folder)
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in files if not any(part[0] == "." for part in path.relative_to(folder).parts))


def set_aside(paths: Sequence[str | Path]) -> Path:
    """Move files that share a folder into a new subfolder `earlier/<n>` of it, and return that subfolder."""
    earlier = Path(paths[0]).parent / "earlier"
    folder = next(earlier / str(n) for n in itertools.count(1) if not (earlier / str(n)).exists())
    folder.mkdir(parents=True)
    for path in map(Path, paths):
        path.replace(folder / path.name)
    return folder
