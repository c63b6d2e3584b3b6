"""Paths, locks and staged writes: a reader sees old content or new content, never half of it.

Whatever is still being written lies in a hidden `.<id>.partial`, whose writer holds `.<id>.lock`. A killed process
frees its locks, so whoever can take the lock knows that nobody will finish that work.
"""

import csv
import ctypes
import io
import itertools
import json
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import msgspec
from filelock import FileLock

_SCRATCH = re.compile(r"(\.[0-9a-f]{32})\.(partial|lock)")
_FORMULA = re.compile(
    r"[\t\r]|[\s\x00-\x1f\u200b-\u200f\u2060\ufeff]*+[-=+@\uff0b\uff0d\uff1d\uff20\ufe62\ufe63\ufe66\ufe6b]"
)
"""The start of a formula. Spreadsheets may trim blanks and invisible marks, and take wide or small signs for ASCII."""
_REPLACED = ".replaced"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a lock on the file `path`, and remove that at the end. Without `wait`, a held one raises `TimeoutError`.

    The removal is safe since filelock refuses a lock on a removed file (from 3.21), and removes none itself, which
    could be the next holder's (from 3.29.5).
    """
    with FileLock(path).acquire(blocking=wait):
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


@contextmanager
def scratch_path(folder: Path) -> Iterator[Path]:
    """Yield an unused hidden path in `folder`, for a file or a folder. What is there at the end is removed.

    The folder is made if it is missing, and is cleared of what killed writers left in it.
    """
    folder.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(folder, (path.name for path in folder.glob(".*")))
    with _owned(folder, f".{uuid.uuid4().hex}", wait=True) as path:
        yield path


def is_scratch(path: Path) -> bool:
    """Whether `path` is one that `scratch_path` yields, or its lock."""
    return bool(_SCRATCH.fullmatch(path.name))


def remove_abandoned(root: Path) -> None:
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
                _finish_swap(path)
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)


EARLIER = "earlier"
"""The subfolder that keeps what newer results have replaced."""


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path for a file or a new folder, which becomes `target` in one step if the block ends without an error.

    Within a folder that is itself staged, nobody can see the target yet, so it is written in place.
    """
    if any(map(is_scratch, target.parents)):
        target.parent.mkdir(parents=True, exist_ok=True)
        yield target
        return
    with scratch_path(target.parent) as partial:
        yield partial
        partial.replace(target)


@contextmanager
def updated_folder(target: Path) -> Iterator[Path]:
    """Yield a path for a new folder, whose files all enter the folder `target` in one step if the block ends well.

    The other files of `target` stay. The caller keeps other writers out, and readers list with `whole_folders`.
    """
    with scratch_path(target.parent) as scratch:
        yield (new := scratch / target.name)
        if not new.exists():
            return
        if not target.exists():
            new.replace(target)
            return
        shutil.copytree(target, new, ignore=_scratch_names, copy_function=_keep, dirs_exist_ok=True)
        if not _exchange(new, target):
            target.replace(scratch / f"{target.name}{_REPLACED}")  # `_finish_swap` does the rest, also after a kill


def whole_folders(folder: Path, names: Collection[str]) -> list[str]:
    """Of the `names` of the subfolders of `folder`, those that are not still being written.

    One that `updated_folder` has taken away is first put back, with its new files.
    """
    scratch = _scratch_names(folder, names)
    restored = [name for hidden in scratch for name in _finish_swap(folder / hidden)]
    return sorted({*names, *restored} - scratch)


def _scratch_names(_: object, names: Iterable[str]) -> set[str]:
    return set(filter(_SCRATCH.fullmatch, names))


def _keep(old: str, new: str) -> None:
    if not os.path.lexists(new):
        try:
            os.link(Path(old).resolve(), new)
        except OSError:  # such as another user's file, or a file system without hard links
            write_bytes(Path(new), Path(old).read_bytes())


def _exchange(a: Path, b: Path) -> bool:
    """Swap two paths in one step. False where that fails, as it does on NFS and outside Linux."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    return rename is not None and rename(_AT_FDCWD, bytes(a), _AT_FDCWD, bytes(b), _RENAME_EXCHANGE) == 0


def _finish_swap(scratch: Path) -> list[str]:
    """Move into place the new folder whose old one lies in `scratch`, and return its name. Any process may do so."""
    try:
        names = [] if scratch.is_symlink() else [old.stem for old in scratch.iterdir() if old.suffix == _REPLACED]
    except OSError:  # it is gone by now, or is another user's
        return []
    for name in names:
        if not (scratch.parent / name).exists():
            with suppress(FileNotFoundError):  # another process was quicker
                (scratch / name).replace(scratch.parent / name)
    return names


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only if the block ends without an error. Missing folders are made."""
    with staged(path) as partial, partial.open("wb") as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


def write_bytes(path: Path, content: bytes) -> None:
    """Replace the file's content atomically, and make its folder if that is missing."""
    with atomic_write(path) as stream:
        stream.write(content)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 atomically. Characters that UTF-8 cannot hold, as in some file names, become `?`."""
    write_bytes(path, text.encode(errors="replace"))


def write_json(path: Path, value: Any) -> None:
    """Write indented JSON in ASCII, atomically. NaN and infinity raise `ValueError`, since JSON has neither."""
    try:
        text = msgspec.json.format(json.dumps(value, allow_nan=False))  # json is slow to indent
    except msgspec.DecodeError:  # a lone surrogate, as from a file name that is not UTF-8
        text = json.dumps(value, indent=2)
    write_text(path, text + "\n")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with atomic_write(path) as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8", errors="replace", newline="")
        writer = csv.writer(text)
        writer.writerow(map(_inert, header))
        writer.writerows([_inert(cell) for cell in row] for row in rows)
        text.detach()


def csv_texts(rows: Iterable[Sequence[Any]]) -> list[bytes]:
    """Return each run of cells as `write_csv` writes it inside a row, so that cells which repeat are quoted once."""
    written: list[str] = []
    # One more cell, since the only cell of a row is quoted if it is empty.
    csv.writer(SimpleNamespace(write=written.append)).writerows([*map(_inert, row), ""] for row in rows)
    return [line.removesuffix(",\r\n").encode(errors="replace") for line in written]


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def user_path(text: str | Path) -> Path:
    """Return the path with `~` expanded. As in a shell, `~name` stays as it is if there is no such user."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises there)


def safe_name(text: str) -> str:
    """Turn a user's text into a file name that cannot leave its folder. Different texts may give the same name."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text).strip("._-")[:100] or "unnamed"


def visible_files(folder: Path) -> list[Path]:
    """Return the files at any depth below `folder`, sorted, without hidden files and those in hidden folders."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in files if not any(part[0] == "." for part in path.relative_to(folder).parts))


def earlier_folder(folder: Path) -> Path:
    """Make a new subfolder `earlier/<n>` of `folder`, and return it."""
    return first_free(Path(folder, EARLIER, str(n)) for n in itertools.count(1))


def first_free(folders: Iterable[Path]) -> Path:
    """Make the first of the `folders` that does not exist, and return it. No two processes get the same one."""
    for folder in folders:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError, FileNotFoundError):  # another process may just have removed the empty parent
            folder.mkdir()
            return folder
    raise FileExistsError("every folder exists already")


def move_all(moves: Iterable[tuple[Path, Path]]) -> None:
    """Move each path to its unused target, in turn. After an error or Ctrl-C, all are moved back."""

    def move_back(source: Path, target: Path) -> None:
        if not os.path.lexists(source):
            target.replace(source)

    with ExitStack() as undo:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            undo.callback(move_back, source, target)
            source.replace(target)
        undo.pop_all()
