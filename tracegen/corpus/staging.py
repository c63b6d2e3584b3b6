"""Fills a new folder so that it never looks like a corpus before it is whole."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tracegen.system.errors import InputError

_UNFINISHED = ".unfinished-export"


def require_empty(out: str | Path) -> None:
    """Refuse `out` unless it is absent, or a folder that holds nothing but the remains of a killed export."""
    out = Path(out)
    if out.is_dir():
        if found := sorted(path.name for path in out.iterdir() if path.name != _UNFINISHED):
            raise InputError(f"{out}: already holds {found[0]}, and an export overwrites nothing; give a new out=DIR")
    elif out.exists() or out.is_symlink():
        raise InputError(f"{out}: is not a folder; give a new or an empty folder as out=DIR")


@contextmanager
def staged(out: str | Path) -> Iterator[Path]:
    """Yield a hidden folder to fill. Its content moves into `out` if the block ends well, and is removed if not."""
    out = Path(out)
    is_new, hidden = not out.exists(), out / _UNFINISHED
    content = hidden / "content"
    hidden.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(hidden / "lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"{out}: another export is writing to it; wait for that, or give another out=DIR") from None
    with held:
        try:
            shutil.rmtree(content, ignore_errors=True)
            yield content
            require_empty(out)
            for path in sorted(content.iterdir(), key=lambda path: path.name == "kernels"):  # the traces come last
                path.rename(out / path.name)
        finally:
            shutil.rmtree(hidden, ignore_errors=True)
            if is_new:
                with suppress(OSError):
                    out.rmdir()
