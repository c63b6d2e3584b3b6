"""From the files and folders that a user names to the files to read."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tracegen.corpus.layout import is_corpus, trace_at
from tracegen.system.errors import InputError
from tracegen.system.files import visible_files


def expand(paths: Sequence[Path]) -> list[Path]:
    """`paths`, with each folder replaced by the files in it, and one file for each stored trace.

    An empty folder stays in the list, so that `not_a_folder` refuses it in its turn.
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
