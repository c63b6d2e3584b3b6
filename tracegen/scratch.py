"""Hidden places for what is still being written, and locks that leave no file behind.

A writer holds `.<id>.lock` for as long as its `.<id>.partial` exists. A killed process frees its locks, so whoever can
take the lock knows that nobody will finish that work.
"""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_SCRATCH = re.compile(r"(\.[0-9a-f]{32})\.(partial|lock)")


@contextmanager
def locked(path: str | Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a lock on the file `path`, and remove that at the end. Without `wait`, a held one raises `TimeoutError`.

    The removal is safe since filelock refuses a lock on a removed file (from 3.21), and removes none itself, which
    could be the next holder's (from 3.29.5).
    """
    with FileLock(path).acquire(blocking=wait):
        try:
            yield
        finally:
            with suppress(OSError):
                Path(path).unlink()


@contextmanager
def scratch_path(folder: str | Path) -> Iterator[Path]:
    """Yield an unused hidden path in `folder`, for a file or a folder. What is there at the end is removed.

    The folder is made if it is missing, and is cleared of what killed writers left in it.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(folder, (path.name for path in folder.glob(".*")))
    with _owned(folder, f".{uuid.uuid4().hex}", wait=True) as path:
        yield path


def remove_abandoned(root: str | Path) -> None:
    """Remove what killed writers left at any depth below `root`. The work of living processes stays."""
    for folder, folders, files in os.walk(root):
        _remove_abandoned(Path(folder), folders + files)
        folders[:] = [name for name in folders if name[0] != "."]  # those may be a living writer's own


def _remove_abandoned(folder: Path, names: Iterable[str]) -> None:
    for stem in {match[1] for name in names if (match := _SCRATCH.fullmatch(name))}:
        with suppress(OSError), _owned(folder, stem, wait=False):  # it fails if the writer lives, or is another user
            pass


@contextmanager
def _owned(folder: Path, stem: str, *, wait: bool) -> Iterator[Path]:
    path = folder / f"{stem}.partial"
    with locked(folder / f"{stem}.lock", wait=wait):
        try:
            yield path
        finally:
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
