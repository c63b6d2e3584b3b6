"""Several input files, some of which may be bad."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tracegen.cli.main import complain
from tracegen.corpus.layout import find_recordings, find_traces, trace_at
from tracegen.errors import InputError
from tracegen.files import visible_files


def expand(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the files in it, and a trace's files for that trace. An empty folder stays."""
    if not paths:
        raise InputError("no file given; name one or more profiles, or a folder of them")
    return [path for given in paths for path in (list(_inside(given)) if given.is_dir() else []) or [given]]


def _inside(folder: Path) -> Iterator[Path]:
    is_corpus = bool(find_traces(folder) or find_recordings(folder))
    for path in visible_files(folder):
        if trace := trace_at(path):
            if path.absolute() == trace.fullest:
                yield path
        elif not is_corpus:
            yield path


def for_each_file(paths: Sequence[Path], handle: Callable[[Path], None]) -> int:
    """Handle every good file and name each bad one. The exit status is 2 if any was bad."""
    status = 0
    for path in paths:
        try:
            if path.is_dir():
                raise InputError(f"{path}: is an empty folder; name a profile, or a folder of them")
            handle(path)
        except InputError as error:
            complain(error)
            status = 2
    return status
