"""The tables that `evaluate` writes for a sweep."""

from pathlib import Path

from tracegen.evaluation.sweeps import Sweep
from tracegen.system.files import write_csv
from tracegen.system.outputs import new_result

RUNS_TABLE, SETTINGS_TABLE = "runs.csv", "runs_by_setting.csv"
_STARTS = {RUNS_TABLE: b"run,status,", SETTINGS_TABLE: b"runs,n_seeds,"}
"""The start of each table, which tells it from a user's file."""


def write_sweep(out: Path, sweep: Sweep) -> None:
    """Write a row per run and a row per setting into the folder `out`. Earlier tables move to `out/earlier/`."""
    with new_result(out, "table of runs", sweep_tables) as folder:
        for name, rows in ((RUNS_TABLE, sweep.per_run()), (SETTINGS_TABLE, sweep.per_setting())):
            if rows:
                write_csv(folder / name, list(rows[0]), (list(row.values()) for row in rows))


def sweep_tables(folder: Path) -> list[Path]:
    """The tables of a sweep that the folder holds."""
    paths = (folder / name for name in _STARTS)
    return [path for path in paths if path.is_file() and path.read_bytes().startswith(_STARTS[path.name])]
