"""Default folders, relative to where the user stands."""

import itertools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tracegen.system.files import first_free, remove_abandoned
from tracegen.system.outputs import removed_if_empty

DATA = Path("data")
CAPTURED = DATA / "captured"
COMBINED = DATA / "combined"
ESTIMATED = DATA / "estimated"
DEMO = DATA / "simulated-demo"
KERNELSIGHT = DATA / "kernelsight"
RUNS = Path("runs")


def new_run() -> Path:
    """The path of a folder under `runs/` that does not exist yet. `run_folder` also reserves it."""
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    folders = (RUNS / (f"{stamp}_{n}" if n else stamp) for n in itertools.count())
    return next(folder for folder in folders if not os.path.lexists(folder))


@contextmanager
def run_folder(out: Path | None = None) -> Iterator[Path]:
    """Yield `out`, or else make a `new_run` that no other process gets, and remove it if the block leaves it empty."""
    if out:
        yield out
        return
    remove_abandoned(RUNS)  # no command would come back to a killed one's folder
    with removed_if_empty([] if RUNS.exists() else [RUNS]):
        made = first_free(new_run() for _ in itertools.count())
        with removed_if_empty([made]):
            yield made


def newest(name: str) -> Path | None:
    """The file of that name that a run wrote last."""
    files = [*RUNS.glob(f"*/{name}"), *RUNS.glob(f"*/*/{name}")]
    return max(files, key=lambda path: path.stat().st_mtime_ns, default=None)
