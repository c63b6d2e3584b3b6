"""Default folders, relative to where the user stands."""

import itertools
import time
from pathlib import Path

DATA = Path("data")
CAPTURED = DATA / "captured"
COMBINED = DATA / "combined"
ESTIMATED = DATA / "estimated"
KERNELSIGHT = DATA / "kernelsight"
RUNS = Path("runs")


def new_run() -> Path:
    """A folder under `runs/` that nothing else uses."""
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    folders = (RUNS / (f"{stamp}_{n}" if n else stamp) for n in itertools.count())
    return next(folder for folder in folders if not folder.exists())


def newest(name: str) -> Path | None:
    """The file of that name that a run wrote last."""
    files = [*RUNS.glob(f"*/{name}"), *RUNS.glob(f"*/*/{name}")]
    return max(files, key=lambda path: path.stat().st_mtime_ns, default=None)
