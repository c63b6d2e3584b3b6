"""Default folders, relative to where the user stands."""

import itertools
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


def newest(name: str) -> Path | None:
    """The file of that name that a run wrote last."""
    files = [*RUNS.glob(f"*/{name}"), *RUNS.glob(f"*/*/{name}")]
    return max(files, key=lambda path: path.stat().st_mtime_ns, default=None)
