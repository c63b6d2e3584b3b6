"""Several input files, some of which may be bad."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tracegen.corpus.layout import is_corpus, trace_at
from tracegen.system.console import complain
from tracegen.system.errors import InputError
from tracegen.system.files import visible_files


def expand(paths: Sequence[Path]) -> list[Path]:
    """`paths`, with each folder replaced by the files in it, and one file for each stored trace.

    An empty folder stays in the list, so that `for_each_file` names it.
    """
    if not paths:
        raise InputError("no file given; name one or more profiles, or a folder of them")
    return [path for given in paths for path in (list(_inside(given)) if given.is_dir() else []) or [given]]


def _inside(folder: Path) -> Iterator[Path]:
    only_traces = is_corpus(folder)
    for path in visible_files(folder):
        if trace := trace_at(path):
            if path.absolute() == trace.fullest:
                yield path
        elif not only_traces:
            yield path


def not_a_folder(path: Path) -> Path:
    """Return a path from `expand`, unless it is an empty folder, which is refused."""
    if path.is_dir():
        raise InputError(f"{path}: is an empty folder; name a profile, or a folder of them")
    return path


def for_each_file(paths: Sequence[Path], handle: Callable[[Path], None]) -> int:
    """Call `handle` on every path, and print each `InputError` without stopping. Returns 2 after any, else 0."""
    status = 0
    for path in paths:
        try:
            handle(not_a_folder(path))
        except InputError as error:
            complain(error)
            status = 2
    return status
