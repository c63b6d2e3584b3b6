"""Output folders. Each holds one whole result, and what a new one replaces moves to `earlier/<n>` in it."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.files import earlier_folder, locked, move_all, scratch_path

Files = Callable[[Path], Iterable[Path]]
"""Lists the files that a folder holds of some result."""


@contextmanager
def new_result(out: Path, what: str, replaces: Files | None = None) -> Iterator[Path]:
    """Yield a hidden folder to write a whole result into. If the block ends well, its files move into `out`.

    Before that, the files that `replaces` lists and all others that are in the way move to `out/earlier/<n>`, with a
    notice that calls them `what`. After an error, or if nothing was written, `out` is as it was.
    """
    with _kept_if_filled(out), scratch_path(out) as aside:
        aside.mkdir()
        yield aside
        if new := [path.relative_to(aside) for path in sorted(aside.rglob("*")) if path.is_file()]:
            _exchange(out, what, replaces, {aside / name: out / name for name in new})


def set_aside_result(out: Path, what: str, files: Files) -> None:
    """Move the `files` of `out` to `out/earlier/<n>`, for a result that has to grow in place, such as a run."""
    if out.is_dir():
        _exchange(out, what, files, {})


@contextmanager
def sole_writer(out: Path, command: str) -> Iterator[None]:
    """Keep every other `command` out of the folder `out`, which is made if it is missing."""
    with _kept_if_filled(out), ExitStack() as stack:
        try:
            stack.enter_context(locked(Path(out, f".{command}.lock"), wait=False))
        except TimeoutError:
            raise InputError(
                f"{out}: another `{command}` is writing to it; wait for that, or give another out=DIR"
            ) from None
        yield


@contextmanager
def removed_if_empty(folders: Iterable[Path]) -> Iterator[None]:
    """After the block, remove each of the `folders` in turn if it is empty."""
    folders = list(folders)
    try:
        yield
    finally:
        for folder in folders:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def _kept_if_filled(folder: Path) -> Iterator[None]:
    if folder.is_file():
        raise InputError(f"{folder}: is a file, and the results need a folder; give another out=DIR")
    with removed_if_empty(path for path in (folder, *folder.parents) if not path.exists()):
        folder.mkdir(parents=True, exist_ok=True)
        yield


def _exchange(out: Path, what: str, replaces: Files | None, new: dict[Path, Path]) -> None:
    """All old files leave before the first new one comes, so that not even a kill leaves some of each."""
    with locked(out / ".results.lock"):
        for target in filter(Path.is_dir, new.values()):
            raise InputError(f"{target}: is a folder, where a file of the result belongs; give another out=DIR")
        folders = dict.fromkeys([out, *(target.parent for target in new.values())])
        listed = [path for folder in folders if replaces and folder.is_dir() for path in replaces(folder)]
        old = list(filter(os.path.lexists, dict.fromkeys([*listed, *new.values()])))
        earlier = earlier_folder(out) if old else out
        moves = [*((path, earlier / path.relative_to(out)) for path in old), *new.items()]
        touched = {path.parent for move in moves for path in move} | ({earlier.parent} if old else set())
        with removed_if_empty(sorted(touched - {out}, reverse=True)):
            move_all(moves)
    if old:
        notice(f"The earlier {what} is kept in {earlier}.")


UNCOMPARED = ".uncompared"
"""Where only one of several profiles could be labelled, this file names its subfolder, as no comparison does."""

_COMPARISON = "comparison.csv"
_OF_A_PROFILE = ("operators.csv", "kernels.csv", "summary.json", "perfetto.json", "report.html")
_OF_A_COMPARISON = ("comparison_kernels.csv", "ranks.csv", "comparison.html", "comparison.json")
PREDICT_FILES = ("launches.csv", *_OF_A_PROFILE, _COMPARISON, *_OF_A_COMPARISON)
"""The names of the files in the reports of `predict`."""
_MATRIX = "confusion_l1.csv"
_UNITS = ("", "_bin", "_launch")
_FORMATS = ("png", "pdf", "svg")
_CONFUSIONS = [f"confusion_{level}{unit}" for level in ("l1", "l2") for unit in _UNITS]
_TRACES = [f"trace_{answer}_{n}" for answer, most in (("wrong", 5), ("right", 3)) for n in range(1, most + 1)]
_OF_AN_EVALUATION = (
    *(f"{stem}.csv" for stem in (*_CONFUSIONS[1:], "per_class", "predictions", "importance")),
    *(f"{stem}.{suffix}" for stem in (*_CONFUSIONS, *_TRACES, "curves", "importance") for suffix in _FORMATS),
    "metrics.json",
    "report.html",
)
_REPORTS = {
    # A file of the report and the start of its header, which tell it from a user's files: the report's other files.
    ("launches.csv", "start_ns,"): _OF_A_PROFILE,
    (_MATRIX, r"true class \("): _OF_AN_EVALUATION,
    (_COMPARISON, "class(,[^,]+ ns)+$"): _OF_A_COMPARISON,
    (UNCOMPARED, ""): (),
}


def report_files(folder: Path) -> list[Path]:
    """The files of the report in `folder`, with those in the subfolders of compared profiles."""
    files = _own_files(folder)
    headers = [_first_line(path) for path in files if path.name in (_COMPARISON, UNCOMPARED)]
    profiles = {title.partition(" ")[0] for header in headers for title in header.removeprefix("class,").split(",")}
    return [path for inner in sorted(folder.iterdir()) if inner.name in profiles for path in _own_files(inner)] + files


def _own_files(folder: Path) -> list[Path]:
    """A report's telling file comes last, so that a move which is killed halfway leaves the rest recognisable."""
    names = [
        name
        for (mark, start), others in _REPORTS.items()
        if (folder / mark).is_file() and re.match(start, _first_line(folder / mark))
        for name in (*others, mark)
    ]
    if _MATRIX in names:  # its header has the L1 classes, each of which may have a figure of its own
        classes = re.findall(r",(\w{1,40})", _first_line(folder / _MATRIX))
        names[:0] = (f"confusion_l2{unit}_{l1}.{suffix}" for unit in _UNITS for l1 in classes for suffix in _FORMATS)
    return [folder / name for name in names if (folder / name).is_file()]


def _first_line(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.readline(1 << 20).strip()
