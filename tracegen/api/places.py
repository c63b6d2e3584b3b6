"""Default folders, relative to where the user stands, and the files in the folders that a user names."""

import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tracegen.corpus.layout import is_corpus, trace_at
from tracegen.system.errors import InputError
from tracegen.system.files import EARLIER, first_free, remove_abandoned, visible_files
from tracegen.system.outputs import removed_if_empty

DATA = Path("data")
CAPTURED = DATA / "captured"
COMBINED = DATA / "combined"
ESTIMATED = DATA / "estimated"
DEMO = DATA / "simulated-demo"
KERNELSIGHT = DATA / "kernelsight"
RUNS = Path("runs")
SWEEP = "tracegen_sweep.json"
"""The file in a sweep's folder that lists its jobs."""


@contextmanager
def run_folder(out: Path | None = None) -> Iterator[Path]:
    """Yield `out`, or else a new folder under `runs/` that no other process gets, which is removed if left empty."""
    if out:
        yield out
        return
    remove_abandoned(RUNS)  # no command would come back to a killed one's folder
    with removed_if_empty([] if RUNS.exists() else [RUNS]):
        stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
        made = first_free(RUNS / (f"{stamp}_{n}" if n else stamp) for n in itertools.count())
        with removed_if_empty([made]):
            yield made


def last_written(name: str) -> Path | None:
    """The file of that name that a run wrote last. If that run is a job of a sweep, it is the sweep's folder."""
    files = [path for depth in ("*", "*/*") for file in (name, SWEEP) for path in RUNS.glob(f"{depth}/{file}")]
    files += [job for path in files if path.name == SWEEP for job in path.parent.glob(f"*/{name}")]
    files = [path for path in files if EARLIER not in path.parts]
    if not (last := max(files, key=lambda path: path.stat().st_mtime_ns, default=None)):
        return None
    if last.name == SWEEP:
        return last.parent
    above = last.parent.parent
    is_old_sweep = above != RUNS and (above / "0" / name).exists() and (above / "1" / name).exists()
    return above if last.parent.name.isdecimal() and ((above / SWEEP).exists() or is_old_sweep) else last


def newest(name: str) -> Path | None:
    """The file of that name that a run wrote last, for resuming it. One job of a sweep would get other settings."""
    if (last := last_written(name)) and last.is_dir():
        raise InputError(
            f"the newest run is the sweep {last}; repeat its --multirun command with resume=true, "
            "or name a single run with out=DIR"
        )
    return last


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
