"""The files in a run's folder, and telling tracegen's own from a user's files of the same names."""

from pathlib import Path

from tracegen.system.outputs import report_files, set_aside_result

BEST, LAST = "model.ckpt", "last.ckpt"
CONFIG, CURVES = "config.yaml", "metrics.csv"
CONFIG_MARK = "# The settings of a tracegen run.\n"
"""The first line of every config that a run saves."""

_SPARE_CONFIG = "tracegen_config.yaml"
_LOG_COLUMNS = {b"epoch", b"step", b"learning_rate", b"train_loss"}
_LOGS = ("tensorboard", "epochs")


def is_foreign(path: Path) -> bool:
    """Whether there is a config or a CSV log at `path` that tracegen did not write."""
    if not path.is_file():
        return path.exists()
    with path.open("rb") as stream:
        first = stream.readline(1 << 16).strip()
    return not (first == CONFIG_MARK.strip().encode() or set(first.split(b",")) >= _LOG_COLUMNS)


def config_path(out: Path) -> Path:
    """Where the run in `out` keeps its config: `config.yaml`, unless a file of the user's has that name."""
    return out / (_SPARE_CONFIG if is_foreign(out / CONFIG) else CONFIG)


def set_aside_checkpoints(out: str | Path) -> None:
    """Move an earlier run in `out` to `out/earlier/N`. Its logs and scores go too, or they would pass for new."""
    set_aside_result(out, "run", _run_files)


def _run_files(out: Path) -> list[Path]:
    records = [path for path in (config_path(out), out / CURVES) if path.exists() and not is_foreign(path)]
    return [*report_files(out), *(out / name for name in (LAST, BEST, *(_LOGS if records else ()))), *records]
