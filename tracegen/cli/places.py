"""Default folders, relative to where the user stands."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tracegen.files import first_free
from tracegen.results import removed_if_empty
from tracegen.scratch import remove_abandoned

DATA = Path("data")
CAPTURED = DATA / "captured"
COMBINED = DATA / "combined"
ESTIMATED = DATA / "estimated"
KERNELSIGHT = DATA / "kernelsight"
RUNS = Path("runs")


def new_run() -> Path:
    """Make a folder under `runs/` that nothing else uses, and return it."""
    remove_abandoned(RUNS)  # no command would come back to a killed one's folder
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    return first_free(RUNS / (f"{stamp}_{n}" if n else stamp) for n in itertools.count())


@contextmanager
def run_folder(out: Path | None = None) -> Iterator[Path]:
    """Yield `out`, or else a `new_run`, which is removed again if the block leaves it empty."""
    if out:
        yield out
        return
    with removed_if_empty([] if RUNS.exists() else [RUNS]), removed_if_empty([out := new_run()]):
        yield out


def newest(name: str) -> Path | None:
    """The file of that name that a run wrote last."""
    files = [*RUNS.glob(f"*/{name}"), *RUNS.glob(f"*/*/{name}")]
    return max(files, key=lambda path: path.stat().st_mtime_ns, default=None)
